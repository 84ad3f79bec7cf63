"""The pause and the answer on a uvicorn service that holds ten million objects, for letgo, memray and guppy3.

python benchmarks/server.py [OBJECTS] needs the `bench` extra, 2 GiB, and gdb before Python 3.14. Each tool gets a new
server and one client. The pause is the client's longest wait, also given in multiples of the server's gc.collect().
"""

import gc
import http.client
import json
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

OBJECTS_PER_ANSWER, WATCH_SECONDS, MIB = 100, 20, 1 << 20
ANSWERS: dict[str, dict[str, object]] = {}

Tool = Callable[[int, int], str]  # from the server's pid and port to its answer


def remember(request: str) -> None:
    tokens = [{"text": f"{request}/{at}", "score": at / 7, "span": [at, at]} for at in range(24)]
    ANSWERS[request] = {"request": request, "tokens": tokens}  # with the key, about a hundred objects


def serve(port: int, objects: int) -> None:
    import fastapi
    import uvicorn

    app = fastapi.FastAPI()

    @app.get("/tag/{request}")
    async def tag(request: str) -> None:
        for copy in range(10):
            remember(f"{request}.{copy}")

    @app.get("/collect")
    async def collect() -> float:
        began = time.perf_counter()
        gc.collect()
        return time.perf_counter() - began

    @app.get("/guppy")
    async def guppy() -> str:
        """guppy3 cannot attach, so the server must have been written with this route."""
        from guppy import hpy

        largest = hpy().heap()[0]
        path = largest.byid[len(largest) // 2].sp[0]
        return f"{largest.size / MIB:,.0f} MiB of `{largest.kind}`; a path to one: {path}"

    gc.disable()  # so that no pause is the collector's own
    for number in range(objects // OBJECTS_PER_ANSWER):
        remember(f"old{number}")
    uvicorn.run(app, port=port, log_level="error", timeout_keep_alive=600)


def get(port: int, path: str) -> object:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=900)
    try:
        connection.request("GET", path)
        return json.load(connection.getresponse())
    finally:
        connection.close()


def with_letgo(*options: str) -> Tool:
    def attach(pid: int, port: int) -> str:
        command = [sys.executable, "-m", "letgo", "attach", str(pid), "--format", "json", *options]
        first = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["findings"][0]
        lines = [f"{Path(line['file']).name}:{line['line']}" for line in first["culprits"][:1]]
        return "; ".join([f"{first['severity']}: {first['summary']}", *lines])

    return attach


def with_memray(pid: int, port: int) -> str:
    import memray

    with tempfile.TemporaryDirectory() as folder:
        output, command = f"{folder}/records", [sys.executable, "-m", "memray"]
        options = ["--trace-python-allocators", "--aggregate", "-o", output]
        subprocess.run([*command, "attach", *options, str(pid)], check=True, stdout=subprocess.DEVNULL)
        time.sleep(WATCH_SECONDS)
        subprocess.run([*command, "detach", str(pid)], check=True, stdout=subprocess.DEVNULL)
        records = list(memray.FileReader(output).get_leaked_allocation_records())
        _, file, line = max(records, key=lambda record: record.size).stack_trace()[0]
    total = sum(record.size for record in records)
    return f"{total / MIB:,.0f} MiB allocated since and not freed; most at {Path(file).name}:{line}"


def with_guppy3(pid: int, port: int) -> str:
    return str(get(port, "/guppy"))


def mebibytes(pid: int, field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) >> 10


def measure(name: str, tool: Tool, objects: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    waits, ended = [0.0], threading.Event()

    def ask() -> None:
        while not ended.wait(0.01):
            began = time.perf_counter()
            get(port, f"/tag/{len(waits)}")
            waits.append(time.perf_counter() - began)

    with subprocess.Popen([sys.executable, __file__, "--serve", str(port), str(objects)]) as server:
        try:
            collection = first_answer(server, port)
            client, resident, began = threading.Thread(target=ask), mebibytes(server.pid, "VmRSS"), time.perf_counter()
            client.start()
            answer = tool(server.pid, port)
            seconds, extra = time.perf_counter() - began, mebibytes(server.pid, "VmHWM") - resident
            ended.set()
            client.join()
        finally:
            ended.set()
            server.kill()
    print(f"{name}: pause {max(waits):.2f} s ({max(waits) / collection:.2f} x gc.collect()), done in {seconds:.0f} s,")
    print(f"  peak {extra:,} MiB over {resident:,} MiB, after {len(waits):,} requests\n  {answer}", flush=True)


def first_answer(server: "subprocess.Popen[bytes]", port: int) -> float:
    """The seconds of one collection, once the server has started."""
    while server.poll() is None:
        try:
            return min(float(str(get(port, "/collect"))) for _ in range(3))
        except ConnectionError:
            time.sleep(0.2)
    raise SystemExit("the server did not start")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*map(int, sys.argv[2:]))
    else:
        tools = {
            "letgo attach": with_letgo(),
            f"letgo attach --for {WATCH_SECONDS}": with_letgo("--for", str(WATCH_SECONDS)),
            f"memray attach, for {WATCH_SECONDS} s": with_memray,
            "guppy3": with_guppy3,
        }
        for name, tool in tools.items():
            measure(name, tool, int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
