"""`--step` sees a function however it was registered, and the function behaves as before."""

import asyncio
import dis
import inspect
import sys
import textwrap
import types

import pytest
from jobs import Job
from support import needs

from letgo._launch.prologue import with_call_of
from letgo._launch.step_function import following_loaded
from letgo._session.steps import on_step

# Each has the function's name, and a `call` that reaches it once without looking the name up.
REGISTERED = {
    "in a table": ("handle", "def handle(): return 1\ncall = {'/': handle}['/']"),
    "bound earlier": ("Engine.run", "class Engine:\n def run(self): return 1\ncall = Engine().run"),
    "by its instance": ("engine.run", "class Engine:\n def run(self): return 1\nengine = Engine()\ncall = engine.run"),
    "a class method": ("Engine.run", "class Engine:\n @classmethod\n def run(cls): return 1\ncall = Engine.run"),
    "in a partial": ("handle", "def handle(n): return n\ncall = functools.partial(handle, 1)"),
    "put away": ("handle", "routes = []\n@routes.append\ndef handle(): return 1\ncall = routes[0]"),
    "in a cache": ("handle", "@functools.lru_cache(0)\ndef handle(): return 1\ncall = handle"),
    "wrapped": (
        "handle",
        "def handle(): return 1\ninner = handle\ncall = handle = functools.wraps(inner)(lambda: inner())",
    ),
    "before its wrapper": (
        "handle",
        "def handle(): return 1\ncall = handle\nhandle = functools.wraps(call)(lambda: 0)",
    ),
    "a closure": ("create.handle", "def create():\n def handle(): return 1\n return handle\ncall = create()"),
    "a later closure": (
        "create.handle",
        "def create():\n def handle(): return 1\n return handle\ncall = lambda: create()()",
    ),
    "a generator": ("handle", "def handle(): yield 1\ncall = lambda f=handle: sum(f())"),
    "a coroutine": ("handle", "async def handle(): return 1\ncall = lambda f=handle: asyncio.run(f())"),
}


@pytest.fixture
def server(monkeypatch):
    module = types.ModuleType("server")
    monkeypatch.setitem(sys.modules, "server", module)
    exec("import asyncio, functools", vars(module))
    return module


@pytest.mark.usefixtures("small_heap")
@pytest.mark.parametrize("way", REGISTERED)
def test_each_call_is_one_step_until_the_function_is_put_back(server, way):
    name, source = REGISTERED[way]
    exec(source, vars(server))
    steps = []
    with on_step(lambda: steps.append(1)):
        with following_loaded(f"server:{name}"):
            assert [server.call() for _ in range(3)] == [1, 1, 1]
        assert server.call() == 1
    assert len(steps) == 3


def test_a_coroutine_that_starts_after_the_function_was_put_back(server):
    exec("async def handle(): return 1", vars(server))
    with following_loaded("server:handle"):
        waiting = server.handle()
    assert asyncio.run(waiting) == 1
    del waiting
    assert not [name for name in vars(server) if "letgo" in name]


def functions_in(code):
    for inner in (each for each in code.co_consts if isinstance(each, types.CodeType)):
        yield from [inner] if inner.co_flags & inspect.CO_OPTIMIZED else []
        yield from functions_in(inner)


def listing(code, gap=range(0)):
    """Each instruction with its place in the source and its handler, as if the gap were not there."""
    handlers = dis.Bytecode(code).exception_entries

    def closed(offset):
        return offset - len(gap) * (offset >= gap.stop)

    def handling(offset):
        return [(closed(each.target), each.depth, each.lasti) for each in handlers if each.start <= offset < each.end]

    kept = (each for each in dis.get_instructions(code) if each.offset not in gap)
    return [(closed(each.offset), each.opname, each.arg, each.positions, handling(each.offset)) for each in kept]


@pytest.mark.parametrize("module", [asyncio.base_events, asyncio.tasks, textwrap])
def test_the_added_call_moves_no_line_or_handler_in_real_code(module):
    codes = list(functions_in(compile(inspect.getsource(module), "real.py", "exec")))
    assert len(codes) > 10
    for code in codes:
        changed = with_call_of("hook", code)
        at = 2 + next(each.offset for each in dis.get_instructions(code) if each.opname == "RESUME")
        assert listing(changed, range(at, at + len(changed.co_code) - len(code.co_code))) == listing(code)


def test_a_function_with_hundreds_of_names():
    calls = []
    names = {f"name{n}": n for n in range(300)}
    exec(f"def total(): return {' + '.join(names)}", names)
    names["total"].__code__, names["hook"] = with_call_of("hook", names["total"].__code__), lambda: calls.append(1)
    assert (names["total"](), calls) == (sum(range(300)), [1])


@pytest.mark.slow
def test_a_followed_function_can_be_sent_to_another_process(tmp_path):
    needs("cloudpickle")
    source = """
    import cloudpickle, subprocess, sys
    def handle():
        return "handled"
    handle()
    receiver = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(), 'letgo' in sys.modules)"
    subprocess.run([sys.executable, "-I", "-c", receiver], input=cloudpickle.dumps(handle), check=True)
    """
    done = Job(tmp_path, source).run(options=["--step", "job:handle"])
    assert (done.status, done.stdout, done.report["steps"]) == (0, "handled False\n", 1)


@pytest.mark.slow
def test_a_compiled_function_is_compiled_once_and_whole(tmp_path):
    needs("torch")
    source = """
    import torch
    graphs = []
    @torch.compile(backend=lambda graph, _: graphs.append(1) or graph, fullgraph=True)
    def handle(x):
        return x.sin() + 1
    for _ in range(25):
        handle(torch.ones(9))
    print(len(graphs))
    """
    done = Job(tmp_path, source).run(options=["--step", "job:handle"])
    assert (done.status, done.stdout, done.report["steps"]) == (0, "1\n", 25), done.stderr
