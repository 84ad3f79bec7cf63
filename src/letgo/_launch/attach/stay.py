"""What `attach` does in its target once letgo is loaded: starts a visit, waits for its end, and removes it."""

import os
from collections.abc import Callable

from letgo._capture import _heap
from letgo._capture.labels import loaded
from letgo._launch.attach.exchange import Exchange, Request
from letgo._launch.step_function import following_loaded
from letgo._model import _clock
from letgo._session import shield
from letgo._session.job.settings import Settings
from letgo._session.job.visit import Visit

_POLL_SECONDS = 0.05
_QUIET_SECONDS = 5.0  # to wait for a moment at which hooks can be changed; an optimizer may never leave its step


def stay(folder: str, is_exiting: Callable[[], bool]) -> None:
    shield.is_silent = True
    exchange = Exchange(folder)
    try:
        # A half imported torch has no optimizers to follow, and must not be asked for them.
        while getattr(loaded("torch").get("__spec__"), "_initializing", False) and not exchange.is_abandoned():
            _wait()
        if not exchange.is_abandoned():
            _visit(exchange, exchange.request(), is_exiting)
    finally:
        if exchange.is_abandoned():
            exchange.remove()


def _visit(exchange: Exchange, request: Request, is_exiting: Callable[[], bool]) -> None:
    settings = Settings(exchange.folder, os.urandom(4).hex(), step=request.step, max_pause=request.max_pause)
    visit = Visit(settings, request.seconds, [following_loaded(request.step)] if request.step else [])

    def change_hooks(work: Callable[[], None]) -> None:
        deadline = _clock.monotonic() + _QUIET_SECONDS
        while request.seconds and _clock.monotonic() < deadline:
            if visit.at_quiet_moment(work):
                return
            exchange.give_sign_of_life()
            _wait()
        work()

    change_hooks(visit.start)
    try:
        while not visit.has_ended and not exchange.is_abandoned():
            if is_exiting() or exchange.is_stop_asked():
                visit.cut_short()
            exchange.give_sign_of_life()
            _wait()
    finally:
        visit.session.is_over = True
        while visit.session.lock.locked():  # work that is under way may still install a hook
            exchange.give_sign_of_life()
            _wait()
        change_hooks(visit.stop)


def _wait() -> None:
    """The program's collections run only while this thread waits in this way."""
    _heap.await_event(_heap.new_event(), _POLL_SECONDS)
