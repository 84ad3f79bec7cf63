"""Tells a server from a program that has an end."""

import sys
import traceback

from letgo._capture.labels import loaded
from letgo._catalogue.servers import SERVER_MODULES


def is_serving() -> bool:
    """Whether the main thread is in a server's loop. On another thread, one may only serve a job's metrics."""
    main = loaded("threading").get("_main_thread")
    top = sys._current_frames().get(main.ident) if main else None
    names = (dict.get(frame.f_globals, "__name__") for frame, _ in traceback.walk_stack(top)) if top else ()
    return any(type(name) is str and f"{name}.".startswith(SERVER_MODULES) for name in names)
