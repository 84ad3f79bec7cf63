"""The folders of releases that are kept between runs. Each appears whole or not at all."""

import hashlib
import os
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path

from letgo._model.errors import InputError


def cached(kind: str, name: str, key: str, fill: Callable[[Path], None]) -> Path:
    """Return the folder for `key`, calling `fill` if there is none. Its name makes reports show short paths."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    shelf = Path(base if os.path.isabs(base) else Path.home() / ".cache", "letgo", kind).resolve()
    # Wheels are built for one kind of Python, and installed scripts name this one.
    digest = hashlib.sha256(os.fsencode(f"{sys.executable} {sysconfig.get_config_var('SOABI')} {key}")).hexdigest()
    entry = shelf / f"{name}-{digest[:16]}"
    try:
        if not entry.is_dir():
            shelf.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".part-", dir=shelf) as draft:
                site = Path(draft, "entry", "site-packages")
                site.mkdir(parents=True)
                fill(site)
                site.parent.rename(entry)
    except OSError as error:
        if not entry.is_dir():  # otherwise another run got there first
            raise InputError(f"cannot write to the cache {shelf}: {error}; XDG_CACHE_HOME moves it") from None
    return entry / "site-packages"
