"""`zoo serve`, as a process of its own on a free port."""

import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from select import select

import numpy as np
import pytest
import requests
from PIL import Image

import zoo as library

pytest.importorskip("fastapi", reason="needs the extra `serve`")

from prometheus_client.parser import text_string_to_metric_families

from zoo.field.server import intake

http = requests.Session()
http.trust_env = False  # No proxy.


@contextmanager
def served(own, cache, state):
    command = [sys.executable, "-m", "zoo", "serve", own.model, "--source", own.source]
    with subprocess.Popen(
        [*command, "--port", "0", "--state", state, "--device", "cpu"],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"ZOO_CACHE": str(cache)},
    ) as process:
        try:
            said = ""
            while not (found := re.search(r"Serving on (http://127\.0\.0\.1:\d+)", said)):
                said += (line := process.stderr.readline())
                assert line, said
            yield found[1], process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(own, shared_cache, tmp_path_factory):
    state = tmp_path_factory.mktemp("served") / "state.pt"
    with served(own, shared_cache, state) as (url, process):
        yield url, process, state


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "It never came about."
        time.sleep(0.1)


def encoded(image, kind):
    image.save(file := BytesIO(), kind)
    return file.getvalue()


def opened(url, length):
    """A connection that has sent a request's head, and none of its body."""
    connection = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 60)
    connection.sendall(b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % length)
    return connection


def test_bad_requests_are_refused_and_never_reach_the_adapter(own, server):
    url, path = server[0], next(own.flat_fog.iterdir())
    before = http.get(f"{url}/status").json()
    for code, body in (
        (415, b""),
        (415, str(path)),
        (415, encoded(Image.open(path), "EPS")),
        (400, path.read_bytes()[:-60]),
        (413, encoded(Image.new("1", (8000, 8000)), "PNG")),
        (413, iter([bytes(2**20)] * 21)),  # In chunks, with no length.
    ):
        refusal = http.post(f"{url}/predict", body)
        assert refusal.status_code == code and refusal.json()["detail"]
    with opened(url, intake.MOST_BYTES + 1) as connection:
        assert connection.recv(12).endswith(b"413")
    with ExitStack() as queue:
        waiting = [queue.enter_context(opened(url, 10)) for _ in range(intake.MOST_REQUESTS + 1)]
        (refused,), _, _ = select(waiting, [], [], 60)
        assert refused.recv(12).endswith(b"503")
        assert http.get(f"{url}/health").ok
    eventually(lambda: http.post(f"{url}/predict", b"").status_code == 415)
    assert http.get(f"{url}/status").json()["images"] == before["images"]


def test_bad_options_are_refused_before_it_starts(own, server, zoo, monkeypatch):
    url, _, state = server
    Path("damaged.pt").write_text("text")
    static = ("serve", own.model, "--method", "static", "--port")
    for message, options in {
        "Cannot serve on 127.0.0.1": [url.rpartition(":")[2]],
        "Another server": [0, "--state", state],
        "not a whole state": [0, "--state", "damaged.pt"],
        "is an input": [0, "--state", own.model],
    }.items():
        finished = zoo(*static, *options)
        assert finished.status == 2 and message in " ".join(finished.err.split())
    assert Path("damaged.pt").read_text() == "text"
    monkeypatch.setattr("zoo.field.server.serve.find_spec", lambda _: None)
    assert "shiftzoo[serve]" in zoo(*static, 0).err


def test_it_adapts_reports_and_resumes_after_a_kill(own, shared_cache, server):
    url, process, state = server

    def accuracy(url, folder):
        def is_right(path):
            answer = http.post(f"{url}/predict", path.read_bytes()).json()
            assert 0.25 <= answer["confidence"] <= 1
            return answer["class"] == path.parent.name

        paths = np.random.default_rng(0).permutation(sorted(folder.rglob("*.png")))
        with ThreadPoolExecutor(8) as clients:
            return np.mean(list(clients.map(is_right, paths)))

    assert accuracy(url, own.clean) > 0.9 and http.get(f"{url}/status").json()["shifted"] is False
    accuracy(url, own.fog)
    eventually(lambda: accuracy(url, own.more_fog) > 0.85)
    eventually(lambda: http.get(f"{url}/status").json()["accuracy"])
    status = http.get(f"{url}/status").json()
    assert status["shifted"] and "correcting" in status["action"]
    families = text_string_to_metric_families(http.get(f"{url}/metrics").text)
    metrics = {sample.name: sample.value for family in families for sample in family.samples}
    assert metrics["zoo_shifted"] == 1 and metrics["zoo_images"] == status["images"]
    assert metrics["zoo_batch_images_count"] < metrics["zoo_batch_images_sum"] == status["images"]
    eventually(lambda: "<polyline" in http.get(url).text)
    assert f"Since image {status['since']} the images look" in http.get(url).text

    reader = library.Adapter(library.load(own.model), own.source)
    eventually(lambda: state.exists() and (reader.load(state) or reader.status().shifted))
    process.kill()
    process.wait()
    with served(own, shared_cache, state) as (url, process):
        resumed = http.get(f"{url}/status").json()
        assert resumed["shifted"] and resumed["since"] == status["since"]
        assert accuracy(url, own.fog) > 0.85
        process.terminate()
        process.wait()
    reader.load(state)
    assert reader.status().images == resumed["images"] + 80
