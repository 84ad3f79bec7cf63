"""Where steps are announced. It imports nothing, so that `letgo.step()` may stay in a program that is not watched.

Under `run`, the watcher and the program each have a copy of letgo. They share this module, and no other.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import ExitStack

listeners: "tuple[Callable[[], None], ...]" = ()
marked = False  # the program marks its own steps, so its optimizer's do not count
is_compiling: "Callable[[], bool]" = bool  # torch's, once torch is imported
trials = 0  # how many optimizers have counted as the job's
watched = False  # this process has its watcher
optimizer_hook: "ExitStack | None" = None
guards: "dict[object, tuple[int, int]]" = {}  # each active one's budget, and its steps between collections


def step() -> None:
    """Mark the end of a step, a request or an iteration, for `letgo run` and `guard`. Without them it does nothing."""
    global marked
    if listeners and not is_compiling():
        marked = True
        announce()


def announce() -> None:
    for listener in listeners:
        listener()
