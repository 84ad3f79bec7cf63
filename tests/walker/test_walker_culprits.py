"""From a leak to its line, on each Python: 3.11 is traced with a trace function, and later ones with sys.monitoring."""

import inspect
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from walker.views import SIZE, buffer

import letgo
from letgo._tracing.events import Events

HISTORY, TABLE = [], {}


class Node:
    pass


def appends():
    batch = buffer(4)
    alias = HISTORY
    alias.append(batch)  # culprit
    return len(batch)


def stores_by_key():
    table = TABLE
    table[len(table)] = buffer(4)  # culprit
    return table


def points_back():
    parent, child = Node(), Node()
    parent.child, parent.batch = child, buffer(4)
    child.parent = parent  # culprit
    return 0


def names_its_frame():
    batch = buffer(4)
    frame = sys._getframe()  # culprit
    return len(batch), frame.f_lineno


def keeps_its_error():
    batch = buffer(4)
    try:
        raise ValueError
    except ValueError as error:
        last = error  # culprit
    return len(batch), type(last)


def appends_in_a_generator():
    def produce():
        yield
        HISTORY.append(buffer(4))  # culprit
        yield

    return list(produce())


def appends_in_a_new_thread():
    def work():
        batch = buffer(4)
        HISTORY.append(batch)  # culprit
        return batch

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


LEAKS = {
    appends: "growth",
    stores_by_key: "growth",
    points_back: "cycle",
    names_its_frame: "cycle",
    keeps_its_error: "cycle",
    appends_in_a_generator: "growth",
    appends_in_a_new_thread: "growth",
}


@pytest.fixture(autouse=True)
def emptied():
    yield
    HISTORY.clear()
    TABLE.clear()


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if line.endswith("# culprit\n"))


def errors_of(function):
    """(kind, bytes per call, line, evidence) for each error."""
    errors = [f for f in letgo.check(function, calls=12).findings if f.severity == "error"]
    assert all(f.culprits[0].file == __file__ for f in errors)
    return sorted((f.kind, f.bytes_per_call, f.culprits[0].line, f.culprits[0].evidence) for f in errors)


def expected(function):
    return LEAKS[function], 4 * SIZE, marked_line(function), "observed"


@pytest.mark.parametrize("function", LEAKS, ids=lambda function: function.__name__)
def test_the_line_is_observed(function):
    assert errors_of(function) == [expected(function)]


def test_the_line_is_observed_in_a_thread_that_was_already_waiting():
    with ThreadPoolExecutor(1) as pool:
        assert errors_of(lambda: pool.submit(appends).result()) == [expected(appends)]


def test_two_leaks_in_one_function_are_two_findings():
    assert errors_of(lambda: (appends(), points_back())) == [expected(points_back), expected(appends)]


def test_a_function_that_keeps_nothing_passes():
    assert letgo.check(lambda: [buffer(4) for _ in range(3)], calls=12).verdict == "pass"


def test_a_debugger_keeps_its_events():
    calls, lines = [], []

    def debugger(frame, event, argument):
        if frame.f_code is not appends.__code__:
            return None
        (calls if event == "call" else lines).append(event)
        return debugger

    earlier = sys.gettrace()
    sys.settrace(debugger)
    try:
        errors, after = errors_of(appends), sys.gettrace()
    finally:
        sys.settrace(earlier)
    assert (errors, after) == ([expected(appends)], debugger)
    assert len(calls) == len(HISTORY)
    assert lines.count("line") == 4 * len(calls)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="sys.monitoring is new in 3.12")
def test_the_monitoring_tool_is_given_back():
    before = [sys.monitoring.get_tool(tool) for tool in range(6)]
    errors_of(appends)
    assert [sys.monitoring.get_tool(tool) for tool in range(6)] == before


class Registry:
    def __init__(self, log):
        self.log, self.batches = log, []

    def __del__(self):
        self.log.append("freed")


@pytest.mark.parametrize("holder", ["attribute", "table"])
def test_a_holder_that_is_being_traced_is_freed_when_the_program_drops_it(holder, monkeypatch):
    log, traced, started, start = [], [], [], Events.start
    monkeypatch.setattr(Events, "start", lambda events: (started.append(True), start(events)))
    TABLE["registry"] = Registry(log)
    TABLE["registry"].by_number = {"log": Registry(log)}

    def step():
        if started and not traced:
            TABLE["registry"] = Registry([])
            TABLE["registry"].by_number = {}
            traced.append(list(log))
        if holder == "attribute":
            TABLE["registry"].batches.append(buffer(4))
        else:
            TABLE["registry"].by_number[len(TABLE["registry"].by_number)] = buffer(4)

    letgo.check(step, calls=12)
    assert traced == [["freed", "freed"]]


@pytest.mark.parametrize("once", [False, True], ids=["lasting handler", "one-shot handler"])
def test_an_exception_from_the_programs_signal_handler_is_not_swallowed_by_tracing(once):
    def ring(number, frame):
        if once:
            signal.signal(number, signal.SIG_IGN)
        raise TimeoutError

    def listen(frame, line):
        if frame.f_code is appends.__code__:
            signal.raise_signal(signal.SIGUSR2)

    events, before = Events(listen), signal.signal(signal.SIGUSR2, ring)
    events.start()
    try:
        with pytest.raises(TimeoutError):
            appends()
    finally:
        events.stop()
        signal.signal(signal.SIGUSR2, before)
