"""A real FastAPI service under uvicorn, with clients that keep it busy."""

import http.client
import signal
import sys
import threading
from contextlib import contextmanager

import pytest
from jobs import Job, free_port, wait_for
from services import Service, can_attach
from support import needs

pytestmark = pytest.mark.slow

SERVICE = """
import sys, fastapi, numpy, uvicorn

app, answers = fastapi.FastAPI(), {}

@app.get("/embed/{request}")
def embed(request: str):
    vector = numpy.random.rand(1024).tolist()
    answers[request] = {"request": request, "vector": vector}  # <- culprit
    if "--healthy" in sys.argv:
        del answers[request]
    return len(vector)

@app.get("/vectors")
def vectors():
    return [answer["vector"] for answer in answers.values()]

print("ready", flush=True)
uvicorn.run(app, port=int(sys.argv[1]), log_level="error")
"""
ANSWER_BYTES = 1024 * (sys.getsizeof(0.5) + 8)


@contextmanager
def under_load(port, clients=4):
    """Gives the list of the answers so far."""
    needs("fastapi"), needs("uvicorn")
    answers, ended = [], threading.Event()

    def ask(client):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        while not ended.is_set():
            try:
                connection.request("GET", f"/embed/secret-{client}-{len(answers)}")
                answers.append(connection.getresponse().read())
            except OSError as error:
                connection.close()
                answers.extend([error] * bool(answers))  # before the first answer, it is still starting
                ended.wait(0.05)
        connection.close()

    threads = [threading.Thread(target=ask, args=(client,)) for client in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield answers
    finally:
        ended.set()
        for thread in threads:
            thread.join()
    assert set(answers) == {b"1024"}


def serve(job, *arguments, options=()):
    port = free_port()
    process = job.start(*options, arguments=[str(port), *arguments])
    try:
        with under_load(port) as answers:
            wait_for(lambda: len(answers) > 6000, 120)
        process.send_signal(signal.SIGINT)
        return job.finish(process)
    finally:
        process.kill()


@pytest.mark.parametrize("options", [(), ("--step", "job:embed")])
def test_under_run_the_kept_answers_are_named_with_their_line(tmp_path, options):
    job = Job(tmp_path, SERVICE)
    (finding,) = serve(job, options=options).errors
    assert "`answers`" in finding["summary"] and job.blames_the_line(finding)
    assert finding["bytes_per_call"] == (pytest.approx(ANSWER_BYTES, rel=0.1) if options else None)


@pytest.mark.parametrize("options", [(), ("--step", "job:embed")])
def test_under_run_the_healthy_service_passes(tmp_path, options):
    assert serve(Job(tmp_path, SERVICE), "--healthy", options=options).report["verdict"] == "pass"


@can_attach
@pytest.mark.parametrize("healthy", [False, True])
def test_attach_finds_what_has_piled_up_and_no_request_is_lost(tmp_path, healthy):
    port = free_port()
    with Service(tmp_path, SERVICE, str(port), *["--healthy"] * healthy) as service, under_load(port) as answers:
        wait_for(lambda: len(answers) > 2000)
        done = service.attach("--for", 4)
    if healthy:
        assert done.report["verdict"] == "pass", done.report["limits"]
    else:
        (finding,) = done.errors
        assert finding["bytes_held"] > 2000 * ANSWER_BYTES and service.blames_the_line(finding)
    assert "secret" not in done.stdout


@can_attach
def test_attach_gives_no_pass_while_data_that_is_read_later_still_grows(tmp_path):
    source = """
    import time

    rows = []
    print("ready")
    for number in range(100_000):
        rows.append([number / 7 + at for at in range(4096)])
        time.sleep(0.01)
    print(sum(map(sum, rows)))
    """
    with Service(tmp_path, source) as service:
        done = service.attach("--for", 4)
    assert (done.report["verdict"], done.limits) == ("inconclusive", {"too_brief"})


@pytest.mark.parametrize("healthy", [False, True])
def test_a_worker_that_gunicorn_forks_is_watched_with_no_steps(tmp_path, healthy):
    needs("gunicorn")
    source = f"""
    import collections, gunicorn.app.wsgiapp

    answers = {"collections.deque(maxlen=1000)" if healthy else "[]"}

    def app(request, start):
        answers.append([number / 7 for number in range(1024)])  # <- culprit
        start("200 OK", [])
        return [b"1024"]

    print("ready", flush=True)
    gunicorn.app.wsgiapp.run()
    """
    job, port = Job(tmp_path, source), free_port()
    process = job.start(arguments=["--bind", f"127.0.0.1:{port}", "--log-level", "error", "__main__:app"])
    try:
        with under_load(port) as answers:
            wait_for(lambda: len(answers) > 6000, 120)
        process.terminate()
        done = job.finish(process)
    finally:
        process.kill()
    assert done.report["verdict"] == ("pass" if healthy else "fail"), done.report["limits"]
    assert all("`answers`" in finding["summary"] and job.blames_the_line(finding) for finding in done.errors)
