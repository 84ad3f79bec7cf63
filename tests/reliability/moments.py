"""Captures at awkward moments: python moments.py plain|torch MOMENT...

Each moment runs one computation twice, with captures and without, and prints its name if the results are the same.
"""

import atexit
import faulthandler
import gc
import hashlib
import os
import random
import resource
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import letgo

KEPT = bytearray(3 << 20)


def compute_plain(interrupt, seed=0, steps=2):
    chance, digest = random.Random(seed), hashlib.sha256()

    def batches():
        for _ in range(steps):
            yield {"data": bytearray(chance.randbytes(1 << 16)), "parts": tuple([chance.random()] for _ in range(99))}

    for batch in batches():
        batch["self"] = batch
        interrupt()
        digest.update(batch["data"] + repr(batch["parts"]).encode())
    return digest.hexdigest()


def compute_torch(interrupt, seed=0, steps=1):
    import torch

    torch.set_num_threads(1)
    generator = torch.Generator().manual_seed(seed)
    weights = [torch.randn(48, 48, generator=generator).requires_grad_() for _ in range(6)]
    for _ in range(steps):
        hidden = torch.randn(32, 48, generator=generator)
        for weight in weights:
            hidden = (middle := hidden @ weight).tanh()[:, :48]
        middle.register_hook(lambda gradient: interrupt() and None)
        interrupt()
        hidden.square().mean().backward()
        with torch.no_grad():
            for weight in weights:
                weight -= 0.1 * weight.grad
                weight.grad = None
    return hashlib.sha256(repr([weight.tolist() for weight in weights]).encode()).hexdigest()


class Witness:
    """Takes captures, and counts those that show the buffer in KEPT. An exception in __del__ would go unnoticed."""

    def __init__(self):
        self.count = 0

    def __call__(self, *_):
        capture = letgo.capture()
        assert not [limit for limit in capture.limits if limit.code.endswith("unreadable")], capture.limits
        assert "KEPT" in str(letgo.analyze(capture))
        self.count += 1


class Dying:
    def __init__(self, action, in_cycle=False):
        self.action, self.held, self.me = action, bytearray(1 << 16), self if in_cycle else None

    def __del__(self):
        self.action()


def nothing():
    pass


def in_del(compute, witness):
    def drop():
        freed_first = bytearray(1 << 16)
        local = [[Dying(witness)]]  # dies while its frame, and two lists, are being taken apart
        return len(local) + len(freed_first)

    return compute(drop)


def in_a_collection(compute, witness):
    def collect():
        gc.collect(0)
        made = type("Made", (), {"dying": Dying(witness, in_cycle=True), "method": lambda self: made})
        watcher = weakref.ref(made, witness)
        gc.callbacks.append(witness)
        made = None
        gc.collect(0)
        gc.callbacks.remove(witness)
        assert watcher() is None

    gc.disable()
    try:
        return compute(collect)
    finally:
        gc.enable()


def in_a_signal_handler(compute, witness):
    """The timer fires anywhere: in the computation, and inside the captures that it takes itself."""

    def handle(*_):
        witness()
        if running:
            signal.setitimer(signal.ITIMER_REAL, delays.uniform(0.002, 0.05))

    running, delays = True, random.Random(0)
    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.001)
    results = {compute(letgo.capture)}
    while witness.count < 5:
        results.add(compute(nothing))
    running = False
    signal.setitimer(signal.ITIMER_REAL, 0)
    (result,) = results
    return result


def in_a_forked_child(compute, witness):
    """The child inherits the frames of a thread that it does not have."""
    release, frames = threading.Event(), []

    def wait(held):
        yield frames.append(sys._getframe())
        release.wait()

    generator = wait(bytearray(1 << 16))
    thread = threading.Thread(target=list, args=(generator,))
    thread.start()
    while not frames:
        time.sleep(0.001)

    def fork():
        if not (child := os.fork()):
            try:
                witness()
                letgo.why(frames[0]), letgo.why(generator)
                os._exit(0)
            finally:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        witness.count += 1

    try:
        return compute(fork)
    finally:
        release.set()
        thread.join()


def among_eight_threads(compute, witness):
    """Each thread computes again and again, while short-lived ones come and go and two take captures."""

    def work(seed):
        results = {compute(nothing, seed)}
        while witness.count < 8:
            results.add(compute(nothing, seed))
            (passing := threading.Thread(target=bytearray, args=(1 << 16,))).start()
            passing.join()
            time.sleep(0.01)
        return results

    def watch():
        try:
            while witness.count < 8:
                witness()
        finally:
            witness.count += 8

    expected = [{compute(nothing, seed)} for seed in range(8)]
    sys.setswitchinterval(5e-4)
    with ThreadPoolExecutor(10) as pool:
        results, watchers = pool.map(work, range(8)), [pool.submit(watch) for _ in range(2)]
        assert list(results) == expected
        assert [watcher.result() for watcher in watchers] == [None, None]
    sys.setswitchinterval(5e-3)
    assert gc.isenabled()
    return compute(nothing)


def refusals_until_a_capture_fits(step):
    """The limit rises until a capture fits, whole. Each one before it has to be refused while there still is room."""
    limits, refused = resource.getrlimit(resource.RLIMIT_AS), []
    for room in range(0, 1 << 30, step):
        with open("/proc/self/statm") as status:
            used = int(status.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + room, limits[1]))
        try:
            capture = letgo.capture()
            break
        except MemoryError as error:
            refused.append(str(error))
        finally:
            resource.setrlimit(resource.RLIMIT_AS, limits)
    assert not [limit for limit in capture.limits if limit.code.endswith("unreadable")], capture.limits
    # An allocation that really failed has no message. With no room at all, even the refusal's may fail.
    assert all("host memory" in message for message in refused[1:]), refused
    return refused


def with_memory_nearly_gone(compute, witness):
    def squeeze():
        assert witness.count or refusals_until_a_capture_fits(3 << 19)
        witness()

    result = compute(squeeze)
    assert gc.isenabled()
    return result


def with_no_room_for_the_autograd_graph(compute, witness):
    """The collector's objects fit, and memory would run out among those of C++."""
    import torch

    chain = torch.ones(2, requires_grad=True)
    for _ in range(20_000):
        chain = chain.tanh()  # which saves a tensor that has no Python object
    assert refusals_until_a_capture_fits(6 << 20)
    del chain
    return compute(witness)


def when_any_allocation_fails(compute, witness):
    """Python's allocator refuses once, at a later point of the walk each time."""
    import _testcapi

    from letgo._capture import _heap

    def refuse():
        for number in range(0, 1 << 30, 13) if not witness.count else ():
            arguments = (), (), None, None, [KEPT], {}, None, True, 1 << 40, number % 2 << 20, 1 << 30
            _testcapi.set_nomemory(number, number + 1)
            try:
                _heap.walk(*arguments)
                if number > 1500:
                    break
            except MemoryError:
                pass
            finally:
                _testcapi.remove_mem_hooks()
        witness()

    return compute(refuse)


def at_exit(compute, witness):
    """In an atexit callback, and later, while modules are being emptied and a daemon thread is cut off."""

    def late(capture=letgo.capture, write=os.write, address=id(KEPT), kept=KEPT):  # noqa: B008
        if address in [node.address for node in capture().graph.nodes]:
            write(1, b"during shutdown\n")

    def early():
        if compute(witness) == expected:
            print("in atexit", flush=True)

    def spin():
        while True:
            compute_plain(nothing)
            time.sleep(0.01)

    expected = compute(witness)
    threading.Thread(target=spin, daemon=True).start()
    atexit.register(early)
    sys.modules["last"] = type(sys)("last")
    sys.modules["last"].dying = Dying(late)
    return expected


if __name__ == "__main__":
    faulthandler.dump_traceback_later(240, exit=True)
    letgo.capture  # noqa: B018 (the first use imports letgo's modules, which Python cannot do at every moment)
    computation = globals()[f"compute_{sys.argv[1]}"]
    for moment in sys.argv[2:]:
        seen = Witness()
        assert computation(nothing) == globals()[moment](computation, seen), moment
        assert seen.count, moment
        print(moment, flush=True)
