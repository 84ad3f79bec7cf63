"""`check`: capture, analyse, trace, and analyse again."""

import gc
import inspect
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from letgo._capture.process import read_counters
from letgo._capture.totals import total_of
from letgo._judge.policy import Policy
from letgo._model.errors import InputError
from letgo._model.report import Culprit, Limit, Report
from letgo._model.suppression import Suppressions
from letgo._model.units import KIB
from letgo._observe.uses import with_uses
from letgo._pipeline.analysis import Analysis, suppress
from letgo._render.terminal import Progress
from letgo._session.project import project_suppressions
from letgo._session.recorder import CaptureFilter, unfiltered
from letgo._session.trial import Trial
from letgo._tracing.search import Search
from letgo._tracing.sources import with_sources
from letgo._tracing.uses import uses_of

_TRACED_NOTE_BYTES = 64 * KIB  # a smaller note is not worth a traced call
_SHOWN_SHARE = 0.9  # of the rate: a call that left this much has shown its leaks
_TRACED_CALLS = 80  # a leak may come once in many calls
_EXTRA_CALL_RAISED = Limit(
    "extra_call_raised",
    "A further call, made to find the line, raised an exception. Leave input for a few more calls than are measured.",
)


def check(
    function: Callable[[], object],
    calls: int | None = None,
    control: Callable[[], object] | None = None,
    max_bytes_per_call: int | None = None,
    name: str = "",
    capture_filter: CaptureFilter = unfiltered,
    suppressions: Suppressions | None = None,
) -> Report:
    _validate(function, calls, control, max_bytes_per_call)
    suppressions = suppressions or project_suppressions()
    with ExitStack() as stack:
        progress = stack.enter_context(Progress())
        level = None
        if control is not None:
            with Trial(stack.enter_context(_caller(control)), lambda text: progress(f"control: {text}")) as trial:
                level = trial.run(calls)
        call = stack.enter_context(_caller(function))
        trial = stack.enter_context(Trial(call, progress, capture_filter, Policy(allowance=max_bytes_per_call)))
        analysis = _with_source(trial.run(calls))
        if level is not None:
            analysis = analysis.over(level)
        culprits, limits = _trace(analysis, call, trial, progress, unasked=calls is not None)
        analysis = replace(analysis, base=replace(analysis.base, limits=(*analysis.base.limits, *limits)))
    subject = f"{trial.calls:,} call{'s' * (trial.calls > 1)} of {name or name_of(function)}"
    report = replace(
        analysis.report(culprits), subject=f"{subject}, against a control" if control else subject, steps=trial.calls
    )
    return suppress(with_sources(report), suppressions)


def _with_source(analysis: Analysis) -> Analysis:
    """The source shows where a container will be trimmed, however many calls away that is."""
    growing = [seen.suspect for seen in analysis.observations if seen.grows and seen.holder == "root"]
    return replace(analysis, observations=with_uses(analysis.observations, uses_of(growing))) if growing else analysis


def most_traced_calls(measured: int) -> int:
    """As many as the shortest interval had, since the leak showed in each."""
    return min(_TRACED_CALLS, max(2, measured // 3))


def name_of(function: object) -> str:
    name = getattr(getattr(function, "func", function), "__qualname__", None)
    return f"{name.rpartition('<locals>.')[2]}()" if isinstance(name, str) else f"a {type(function).__name__}"


def refuse_uncallable(function: object, name: str) -> None:
    if not callable(function):
        raise InputError(f"{name} is a {type(function).__name__}, not a function")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(f"{name} is a generator, so a call runs none of it; check a function that consumes it")
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except (TypeError, ValueError):
        return
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if needed:
        raise InputError(f"{name} needs arguments ({', '.join(needed)}); check a function that calls it with them")


def _validate(function: object, calls: int | None, control: object, allowance: int | None) -> None:
    refuse_uncallable(function, name_of(function) if callable(function) else "the argument of check()")
    if control is not None:
        refuse_uncallable(control, "the control")
    if calls is not None and (not isinstance(calls, int) or calls < 1):
        raise InputError(f"the number of calls must be a whole number, 1 or more, not {calls!r}")
    if allowance is not None and (not isinstance(allowance, int | float) or not allowance >= 0):
        raise InputError(f"max_bytes_per_call must be a number of bytes, 0 or more, not {allowance!r}")


@contextmanager
def _caller(function: Callable[[], object]) -> Iterator[Callable[[], None]]:
    """A call that drops the result. Coroutines all run in one event loop, as they would in a server."""
    with ExitStack() as stack:
        runners: list[Any] = []

        def call() -> None:
            result = function()
            if inspect.iscoroutine(result):
                if not runners:
                    runners.append(stack.enter_context(_runner_for(result)))
                runners[0].run(result)
            del result  # a leaked frame keeps this one

        yield call


def _runner_for(coroutine: Coroutine[Any, Any, Any]) -> AbstractContextManager[Any]:
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.Runner()
    coroutine.close()
    raise InputError(
        "check() cannot await a coroutine in a thread whose event loop is running, as in a notebook; "
        "use `await asyncio.to_thread(letgo.check, function)`"
    )


def _trace(
    analysis: Analysis, call: Callable[[], None], trial: Trial, progress: Callable[[str], None], unasked: bool
) -> tuple[dict[str, tuple[Culprit, ...]], tuple[Limit, ...]]:
    """Make more calls to find the lines. If `unasked`, they exceed the user's number, and may find no input left."""
    errors = {each.seen.fingerprint for each in analysis.judged if each.is_error}
    notes = {seen.fingerprint for seen in analysis.observations if seen.bytes_held >= _TRACED_NOTE_BYTES}
    search = Search([suspect for suspect in analysis.suspects if suspect.fingerprint in errors | notes])
    costs = trial.costs
    most = most_traced_calls(costs.calls) if errors else 1
    rate = sum(each.seen.bytes_per_call or 0 for each in analysis.judged if each.is_error)
    leaking = 0  # once every leak has had two chances to show itself, more calls will not help
    raised = False
    for number in range(most):
        if not search.open or leaking == 2 or costs.full or (number and costs.nearly_full):
            break
        progress(f"tracing call {number + 1} for the line")
        before = _allocated()
        search.start()
        try:
            call()
        except Exception:
            if not unasked:
                raise
            raised = True
        finally:
            search.stop()
        if raised:
            break
        leaking += _allocated() - before >= rate * _SHOWN_SHARE
        gc.collect(0)
    return search.culprits(), (_EXTRA_CALL_RAISED,) * raised


def _allocated() -> int:
    return total_of(read_counters()).requested
