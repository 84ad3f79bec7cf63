"""Tells a server from a program that has an end."""

from _thread import get_ident

from letgo._capture.stacks import Activation, main_thread, read_stacks
from letgo._catalogue.servers import SERVER_MODULES
from letgo._model.places import OWN_FOLDER


def is_serving() -> bool:
    """Whether the main thread is in a server's loop. On another thread, one may only serve a job's metrics."""
    return any(map(_is_servers, read_stacks().get(main_thread(), ())))


def is_forked_by_server() -> bool:
    """Ask in a fork's hook. Such a child answers the requests, and may never take a step."""
    callers = [call for call in read_stacks().get(get_ident(), ()) if not call.code.co_filename.startswith(OWN_FOLDER)]
    return any(map(_is_servers, callers[:1]))


def _is_servers(call: Activation) -> bool:
    return f"{call.module}.".startswith(SERVER_MODULES)
