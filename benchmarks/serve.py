"""`zoo serve` on loopback: throughput, latency while it adapts, memory, and kills. For Linux.

python benchmarks/serve.py speed|limits|memory|kills|adapter MODEL IMAGES

`adapter` has no server: it times `auto` against `static` in an Adapter, in batches of 64.
MODEL is a file with a reference, and IMAGES a folder of JPEG files that are normal for it. Their
shifted copies are blurred and paler.
`speed` gives `predict` and the server the same files, device and threads, and times no start-up.
The clients share the machine with the server, so it also gives the server's own CPU time. A busy
server renews its estimate every 30 seconds or more, so only longer turns include that.
"""

import argparse
import asyncio
import json
import os
import random
import re
import resource
import subprocess
import sys
import time
from contextlib import contextmanager
from io import BytesIO
from itertools import cycle, islice, takewhile
from multiprocessing import active_children
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageFilter

import zoo
from zoo.core import defaults
from zoo.core.contracts.resize import Resize
from zoo.core.device import describe, find_device, keep_freed_memory
from zoo.core.progress import silence
from zoo.data.decode import MOST_FILES
from zoo.data.given import given_pixels
from zoo.data.images import to_float
from zoo.field.predict import BATCH

CLIENTS = 16
IMAGES = 1000


@contextmanager
def served(given, *options):
    command = [sys.executable, "-m", "zoo", "serve", given.model, "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not (
                found := re.search(r"Serving on .*:(\d+)", line := process.stderr.readline())
            ):
                assert line, "The server did not start."
            yield int(found[1]), process
        finally:
            process.kill()


async def ask(connection, route, body=b"", code=200):
    """A bare HTTP client, to leave the processor to the server."""
    reader, writer = connection
    writer.write(
        f"{route} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    )
    head = await reader.readuntil(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 %d" % code), head
    return await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))


async def post_all(port, bodies, on_answer=lambda: None):
    """Each request's seconds."""
    bodies, seconds = iter(bodies), []

    async def client():
        connection = await asyncio.open_connection("127.0.0.1", port)
        for body in bodies:
            began = time.perf_counter()
            await ask(connection, "POST /predict", body)
            seconds.append(time.perf_counter() - began)
            on_answer()
        connection[1].close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return seconds


async def status(port):
    return json.loads(await ask(await asyncio.open_connection("127.0.0.1", port), "GET /status"))


def shifted_copy(body):
    image = Image.open(BytesIO(body)).convert("RGB")
    blurred = image.filter(ImageFilter.GaussianBlur(image.width / 80))
    blurred.point(lambda level: level // 2 + 100).save(file := BytesIO(), "JPEG")
    return file.getvalue()


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class Turn:
    """Counts the answers of some processes for `seconds`, after half as long to warm up.

    It begins and ends with a batch, so that no work is charged whose answers are not counted.
    """

    def __init__(self, seconds, batch, pids):
        self.seconds, self.batch, self.pids = seconds, batch, pids
        self.answers, self.marks, self.due = 0, [], None

    @property
    def is_over(self):
        return len(self.marks) == 2

    def count(self):
        self.due = self.due or time.perf_counter() + self.seconds / 2
        if not (self.is_over or self.answers % self.batch) and time.perf_counter() > self.due:
            self.mark()
        self.answers += 1

    def mark(self):
        self.marks.append([self.answers, time.perf_counter(), sum(map(cpu_seconds, self.pids()))])
        self.due = time.perf_counter() + self.seconds

    def cost(self):
        """Seconds an image: on the clock, and of CPU time."""
        answers, *seconds = np.subtract(self.marks[1], self.marks[0])
        return np.array(seconds) / answers


def timed_predict(given, model, folder):
    """Its decoding processes are charged too."""
    turn = Turn(given.seconds, BATCH, lambda: [os.getpid(), *(p.pid for p in active_children())])
    for count, _ in enumerate(zoo.predict(model, folder, device=given.device), 1):
        turn.count()
        if count == MOST_FILES - MOST_FILES % BATCH + 1:
            assert turn.marks, "The images ran out. Give fewer --seconds."
            turn.mark()
        if turn.is_over:
            return turn.cost()


def timed_serve(given, port, server, bodies):
    """The cost of an image, and each request's seconds."""
    turn = Turn(given.seconds, CLIENTS, lambda: [server.pid])
    bodies = takewhile(lambda _: not turn.is_over, cycle(bodies))
    seconds = asyncio.run(post_all(port, bodies, turn.count))
    return turn.cost(), seconds[turn.marks[0][0] : turn.marks[1][0]]


async def batch_counts(port):
    """The images and the batches so far."""
    text = await ask(await asyncio.open_connection("127.0.0.1", port), "GET /metrics")
    found = dict(re.findall(rb"zoo_batch_images_(sum|count) (\S+)", text))
    return np.array([float(found[b"sum"]), float(found[b"count"])])


def large_folder(folder, bodies):
    """So many links that `predict` works as on any large folder: it stores and reuses nothing."""
    folder.mkdir()
    for place in range(MOST_FILES + 1):
        if place < len(bodies):
            (folder / f"{place:05}.jpg").write_bytes(bodies[place])
        else:
            os.link(folder / f"{place % len(bodies):05}.jpg", folder / f"{place:05}.jpg")
    return folder


def speed(given, clean, shifted):
    """`predict` has a turn before the server's and one after, and the better one counts."""
    with TemporaryDirectory() as folder:
        options = "--state", f"{folder}/state", "--method", given.method, "--device", given.device
        with served(given, *options) as (port, server):
            model, images = zoo.load(given.model), large_folder(Path(folder, "images"), clean)
            predicted, turns, counts = [timed_predict(given, model, images)], {}, 0
            for name, bodies in (("clean", clean), ("shifted", shifted)):
                cost, seconds = timed_serve(given, port, server, bodies)
                before, counts = counts, asyncio.run(batch_counts(port))
                turns[name] = cost, seconds, np.divide(*counts - before), asyncio.run(status(port))
        predicted.append(timed_predict(given, model, images))
    usual, cores = np.min(predicted, 0), len(os.sched_getaffinity(0))
    print(f"{model.size} px on {describe(find_device(given.device))}; cores: {cores}")
    for clock, cpu in predicted:
        print(f"predict: {1 / clock:.0f} a second, {1e3 * cpu:.2f} ms of CPU an image")
    for name, ((clock, cpu), seconds, batch, found) in turns.items():
        median, tail = np.quantile(seconds, [0.5, 0.99])
        print(
            f"serve, {name}: {1 / clock:.0f} a second ({usual[0] / clock:.2f} of predict's), "
            f"{1e3 * cpu:.2f} ms of CPU an image ({usual[1] / cpu:.2f}); "
            f"median {1e3 * median:.0f} ms, 99th percentile {tail / median:.1f} times that; "
            f"{batch:.1f} images a batch; shifted: {found['shifted']}, action: {found['action']}"
        )


def mebibytes(process, kind):
    facts = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{kind}:\s*(\d+)", facts)[1]) // 1024


def limits(given, clean, shifted):
    """How long one more client waits for its answers, while others go to the limits."""

    async def post(body, code=200):
        connection = await asyncio.open_connection("127.0.0.1", port)
        await ask(connection, "POST /predict?stream=other", body, code)
        connection[1].close()

    async def hold(count, sent):
        held = [await asyncio.open_connection("127.0.0.1", port) for _ in range(count)]
        for _, writer in held:
            writer.write(sent)
        await asyncio.sleep(1)
        return held

    async def post_large(side, code):
        Image.new("RGB", (side, side)).save(file := BytesIO(), "PNG", compress_level=1)
        return [asyncio.ensure_future(post(file.getvalue(), code)) for _ in range(8)]

    async def meanwhile(name, others):
        seconds, others = [], await others
        pending = [one for one in others if asyncio.isfuture(one)]
        while len(seconds) < 20 or not all(one.done() for one in pending):
            began = time.perf_counter()
            await post(random.choice(clean))
            seconds.append(time.perf_counter() - began)
        await asyncio.gather(*pending)
        for _, writer in [] if pending else others:
            writer.close()
        print(
            f"{name}: median {1e3 * np.median(seconds):.0f} ms, longest {1e3 * max(seconds):.0f} "
            f"ms; {mebibytes(server, 'VmHWM')} MiB at most so far",
            flush=True,
        )

    resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
    head = b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n"
    with served(given) as (port, server):
        asyncio.run(meanwhile("alone", hold(0, b"")))
        asyncio.run(meanwhile("1,100 idle connections", hold(1100, b"")))
        asyncio.run(meanwhile("300 stalled uploads", hold(300, head)))
        asyncio.run(meanwhile("8 PNGs of 7,000 x 7,000, refused", post_large(7000, 413)))
        asyncio.run(meanwhile("8 PNGs of 5,000 x 5,000, answered", post_large(5000, 200)))
        server.kill()
        print(f"It logged {len(server.stderr.read())} characters meanwhile.")


def memory(given, clean, shifted):
    with (
        TemporaryDirectory() as folder,
        served(given, "--state", f"{folder}/state") as (port, server),
    ):
        tenth = given.requests // 10
        for place in range(1, 11):
            for bodies in (clean, shifted):
                asyncio.run(post_all(port, islice(cycle(bodies), tenth // 2)))
            print(f"{place * tenth:,} requests: {mebibytes(server, 'VmRSS')} MiB", flush=True)


def kills(given, clean, shifted):
    """Every other kill comes as a save begins. The state on disk must only ever advance."""
    with TemporaryDirectory() as folder:
        state, reader, saved = (
            Path(folder, "state"),
            zoo.Adapter(zoo.load(given.model)),
            0,
        )

        async def load_and_kill(port, server, round_):
            traffic = asyncio.ensure_future(post_all(port, cycle((shifted, clean)[round_ % 2])))
            await asyncio.sleep(random.uniform(0.2, 2) if round_ % 2 else 0)
            while not (round_ % 2 or (state.exists() and list(Path(folder).glob(".*/.*.draft")))):
                await asyncio.sleep(0.001)
            server.kill()
            await asyncio.gather(traffic, return_exceptions=True)

        for round_ in range(20):
            with served(given, "--state", str(state)) as (port, server):
                assert asyncio.run(status(port))["images"] == saved
                asyncio.run(load_and_kill(port, server, round_))
            reader.load(state)
            before, saved = saved, reader.status(estimate=False).images
            assert saved >= before
            print(f"Kill {round_ + 1}: the state opens, with {saved:,} images", flush=True)


def adapter(given, clean, shifted):
    model = zoo.load(given.model)
    adapters = [zoo.Adapter(model, method=name) for name in ("static", "auto")]
    for name, bodies in (("clean", clean), ("shifted", shifted)):
        pixels = given_pixels([Image.open(BytesIO(body)) for body in bodies], Resize.of(model))
        batches, seconds = to_float(pixels).split(64), np.zeros(2)
        for one in adapters:
            one(batches[0])
            one.reset()
        for batch in batches:  # In turns, so that both meet the same load.
            for place, one in enumerate(adapters):
                began = time.process_time()
                one(batch)
                seconds[place] += time.process_time() - began
        print(f"{name}: static {seconds[0]:.1f} s, auto {seconds[1] / seconds[0]:.2f} times that")


def main():
    jobs = {job.__name__: job for job in (speed, limits, memory, kills, adapter)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("job", choices=jobs)
    for name in ("model", "images"):
        parser.add_argument(name)
    parser.add_argument("--requests", type=int, default=50_000, help="for memory")
    parser.add_argument("--seconds", type=float, default=3, help="for speed: of each timed turn")
    parser.add_argument("--device", default="auto", help="for speed")
    parser.add_argument("--method", default=defaults.STREAM_METHOD, help="for speed")
    given = parser.parse_args()
    silence()
    keep_freed_memory()
    random.seed(0)
    paths = sorted(path for path in Path(given.images).rglob("*") if path.is_file())
    clean = [path.read_bytes() for path in random.sample(paths, min(len(paths), IMAGES))]
    jobs[given.job](given, clean, list(map(shifted_copy, clean)))


if __name__ == "__main__":
    main()
