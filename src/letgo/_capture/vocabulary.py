"""The words of the program's code: those of its loaded functions, and of the source whose code has run and gone."""

import posix
import sys

from letgo._capture import _heap
from letgo._capture.handlers import suppress_own
from letgo._capture.labels import loaded, module_file
from letgo._formats.source import MAX_SOURCE_BYTES
from letgo._model.files import is_file, read_file
from letgo._model.places import library_of

# Marks of a string. The first three are set in native/heap/vocabulary.c too.
IDENTIFIER = 1  # code uses it as a name
TEXT = 2  # a constant, or any word of the user's source
_SEEN = 4  # it names a source that has been read
LIBRARY_TEXT = 8  # any word of a library's source, comments and all


class Vocabulary:
    """For one capture. What it learns is kept for the next."""

    def __init__(self) -> None:
        self._refreshed = False
        self._readable: dict[str, bool] = {}

    def refresh(self) -> None:
        if self._refreshed:
            return
        self._refreshed = True
        _heap.learn_loaded_code(Vocabulary, loaded("__main__"))
        for text in _typed_source():
            _heap.mark_words(text, TEXT)
        for name in list(sys.modules):
            if type(name) is str and (file := module_file(name)):
                _heap.mark_words(name, LIBRARY_TEXT)  # an import makes it a global of its package
                if not library_of(file):
                    self.read(file)

    def read(self, file: str) -> bool:
        """Learn the words of a source file. False if it is none, or cannot be read."""
        if file not in self._readable:
            self._readable[file] = _read(file)
        return self._readable[file]

    def has_source(self, module: str, file: str) -> bool:
        """Without any, as in an extension or at a prompt, only the module itself can say what its names are."""
        return self.read(file) or (module == "__main__" and bool(_typed_source()))


def _read(file: str) -> bool:
    if file.startswith("<") or file.endswith((".so", ".pyc")) or not is_file(file):
        return False
    with suppress_own(OSError):
        status = posix.stat(file)
        version = f"{file}\0{status.st_mtime_ns}"
        if status.st_size > MAX_SOURCE_BYTES:
            return False
        if not _heap.marks_of(version):
            text = read_file(file).decode(errors="replace")
            _heap.mark_words(text, LIBRARY_TEXT if library_of(file) else TEXT)
            _heap.mark_string(version, _SEEN)
        return True
    return False


def _typed_source() -> list[str]:
    """A notebook's cells, or the code after `python -c`."""
    cells, words = loaded("__main__").get("_ih"), sys.orig_argv
    if type(cells) is list:
        return [cell for cell in list(cells) if type(cell) is str]
    return [] if module_file("__main__") or "-c" not in words else words[words.index("-c") + 1 :][:1]
