"""Tells a listener of each stretch of Python that has just run, in every thread."""

import sys
from _thread import get_ident
from collections.abc import Callable
from types import FrameType
from typing import Any

from letgo._capture import _heap
from letgo._capture.backends.torch_private import keep_from_compiler
from letgo._capture.handlers import is_the_programs
from letgo._capture.stacks import Activation, read_stacks
from letgo._model.places import OWN_FOLDER

# The frame, and the line of it that ran since the thread's last event. The frame must not be kept.
Listener = Callable[[FrameType, int], None]

_CALL, _LINE, _RETURN = 0, 2, 3
_MONITORED = {
    _CALL: ("PY_START", "PY_RESUME", "PY_THROW"),
    _LINE: ("LINE",),
    _RETURN: ("PY_RETURN", "PY_YIELD", "PY_UNWIND"),
}
_TOOL_IDS = (4, 3, 5, 2)  # 0 and 1 are for debuggers and coverage


class Events:
    """Works beside coverage.py and debuggers: on 3.11 it wraps their trace functions, later it is its own tool."""

    def __init__(self, listener: Listener, meanwhile: Listener | None = None) -> None:
        """One thread at a time is in `listener`. `meanwhile` gets the events of the others, and must allow for that."""
        self._listener, self._meanwhile = listener, meanwhile
        self._lines: dict[int, tuple[int, int]] = {}  # thread → (id of its frame, the line that is running)
        self._busy = 0  # the thread that is in the listener
        self._tool: int | None = None
        self.listening = False

    def start(self) -> None:
        self._lines = {thread: _running_line(stack) for thread, stack in read_stacks().items()}
        self.listening = True
        if sys.version_info < (3, 12):
            keep_from_compiler(self._on_event.__code__)
            _heap.set_tracer(self._on_event)
            return
        self._tool = next((tool for tool in _TOOL_IDS if sys.monitoring.get_tool(tool) is None), None)
        if self._tool is None:
            return
        sys.monitoring.use_tool_id(self._tool, "letgo")
        wanted = 0
        for what, names in _MONITORED.items():
            for name in names:
                wanted |= getattr(sys.monitoring.events, name)
                sys.monitoring.register_callback(self._tool, getattr(sys.monitoring.events, name), self._callback(what))
        sys.monitoring.set_events(self._tool, wanted)

    def stop(self) -> None:
        self.listening = False
        if sys.version_info < (3, 12):
            _heap.set_tracer(None)
        elif self._tool is not None:
            tool, self._tool = self._tool, None
            sys.monitoring.set_events(tool, 0)
            for name in (name for names in _MONITORED.values() for name in names):
                sys.monitoring.register_callback(tool, getattr(sys.monitoring.events, name), None)
            sys.monitoring.free_tool_id(tool)

    def _callback(self, what: int) -> Callable[..., None]:
        def on_event(*arguments: Any) -> None:
            del arguments  # a return value in here would look like a stray reference
            self._on_event(sys._getframe(1), what)

        keep_from_compiler(on_event.__code__)
        return on_event

    def _on_event(self, frame: FrameType, what: int) -> None:
        thread, ran = get_ident(), frame.f_back if what == _CALL else frame
        identity, line = self._lines.get(thread, (0, 0))
        following = frame.f_back if what == _RETURN else frame
        self._lines[thread] = (id(following), following.f_lineno or 0) if following else (0, 0)
        is_first = not self._busy
        listener = self._listener if is_first else self._meanwhile if self._busy != thread else None
        if listener is None or not self.listening or ran is None:
            return
        if what != _LINE:
            line = ran.f_lineno or 0
        elif identity != id(ran):
            line = _line_before(ran)
        if not _is_own(ran):
            if is_first and self._busy:  # another thread came in just now
                return
            self._busy = thread if is_first else self._busy
            try:
                listener(ran, line or ran.f_code.co_firstlineno)
            except Exception as error:  # the program must go on; its findings fall back on inference
                if is_the_programs(error):
                    raise
                self.listening = False
            finally:
                self._busy = 0 if is_first else self._busy


def _is_own(frame: FrameType) -> bool:
    """A dataclass's generated methods have no file, but they have their module's globals."""
    file = frame.f_code.co_filename
    if file == "<string>":
        file = dict.get(frame.f_globals, "__file__", "")
    return type(file) is str and file.startswith(OWN_FOLDER)


def _running_line(stack: list[Activation]) -> tuple[int, int]:
    """A thread may be in the middle of a line when tracing begins."""
    lines = ((call.frame_id, call.line) for call in stack if not call.code.co_filename.startswith(OWN_FOLDER))
    return next(lines, (0, 0))


def _line_before(frame: FrameType) -> int:
    """For a frame whose last line is not known, as that of a thread that began unseen."""
    earlier = (line for start, _, line in frame.f_code.co_lines() if start < frame.f_lasti and line)
    return [frame.f_lineno or 0, *earlier][-1]
