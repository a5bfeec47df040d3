"""`zoo serve` as a process of its own, on a free port of this machine."""

import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import requests

http = requests.Session()
http.trust_env = False  # No proxy.

START = """
import resource, sys
from zoo.cli import main
from zoo.field.server import connections
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
connections.HEADER_SECONDS = 3
main(sys.argv[1:])
"""
"""With the usual limit on open files, and less patience, so that a test of it is quick."""


@dataclass
class Served:
    url: str
    process: subprocess.Popen
    state: Path
    log: Path

    def status(self, stream=""):
        return http.get(f"{self.url}/status", params={"stream": stream}).json()

    def post(self, body, stream=""):
        return http.post(f"{self.url}/predict", body, params={"stream": stream})

    def answers(self, paths, stream=""):
        with ThreadPoolExecutor(8) as clients:
            return list(clients.map(lambda one: self.post(one.read_bytes(), stream).json(), paths))

    def label(self, answer, name):
        return http.post(f"{self.url}/label", json={"id": answer["id"], "class": name})

    def connect(self):
        return socket.create_connection(("127.0.0.1", int(self.url.rpartition(":")[2])), 60)


@contextmanager
def served(model, cache, state, *options):
    log = state.with_suffix(".log")
    command = [sys.executable, "-c", START, "serve", model, "--port", "0", "--state", state]
    with (
        log.open("w") as file,
        subprocess.Popen(
            [*command, "--device", "cpu", *options],
            stderr=file,
            env=os.environ | {"ZOO_CACHE": str(cache)},
        ) as process,
    ):
        try:
            while not (found := re.search(r"on (http://127\.0\.0\.1:\d+)\n", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield Served(found[1], process, state, log)
        finally:
            process.kill()


def eventually(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never came about."
        time.sleep(0.1)
    return found


def shuffled(*folders):
    paths = sorted(path for folder in folders for path in folder.rglob("*.png"))
    return list(np.random.default_rng(0).permutation(paths))
