"""Tells a server from a program that has an end."""

import sys
import traceback
from types import FrameType

from letgo._capture.labels import OWN_FOLDER, loaded
from letgo._catalogue.servers import SERVER_MODULES


def is_serving() -> bool:
    """Whether the main thread is in a server's loop. On another thread, one may only serve a job's metrics."""
    main = loaded("threading").get("_main_thread")
    top = sys._current_frames().get(main.ident) if main else None
    return top is not None and any(_is_servers(frame) for frame, _ in traceback.walk_stack(top))


def is_forked_by_server() -> bool:
    """Ask in a fork's hook. Such a child answers the requests, and may never take a step."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    caller = next((frame for frame in frames if not frame.f_code.co_filename.startswith(OWN_FOLDER)), None)
    return caller is not None and _is_servers(caller)


def _is_servers(frame: FrameType) -> bool:
    name = dict.get(frame.f_globals, "__name__")
    return type(name) is str and f"{name}.".startswith(SERVER_MODULES)
