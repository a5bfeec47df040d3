"""`zoo serve`, over HTTP. The tests share one server, which the last of them kills."""

import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from math import isnan
from pathlib import Path
from select import select

import numpy as np
import pytest
import requests
import yaml
from PIL import Image

import zoo as library
from tests.field.serving import eventually, http, served, shuffled

pytest.importorskip("fastapi", reason="needs the extra `serve`")

from prometheus_client.parser import text_string_to_metric_families

from zoo.field.server import connections, intake

MANUAL = Path(__file__).parents[2] / "docs/serve.md"
STREAMS = 8


@pytest.fixture(scope="module")
def running(own, shared_cache, tmp_path_factory):
    state = tmp_path_factory.mktemp("served") / "state.pt"
    with served(own.model, shared_cache, state, "--max-streams", str(STREAMS)) as server:
        yield server


@pytest.fixture
def server(running):
    for name in http.get(f"{running.url}/streams").json()[1:]:
        assert http.delete(f"{running.url}/streams", params={"stream": name}).ok
    return running


def encoded(image, kind):
    image.save(file := BytesIO(), kind)
    return file.getvalue()


def opened(server, length):
    """A connection that has sent a request's head, and none of its body."""
    connection = server.connect()
    connection.sendall(b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % length)
    return connection


def metrics(server, **labels):
    families = text_string_to_metric_families(http.get(f"{server.url}/metrics").text)
    return {one.name: one.value for own in families for one in own.samples if one.labels == labels}


def accuracy(answers, paths):
    assert all(0.25 <= answer["confidence"] <= 1 for answer in answers)
    return np.mean([one["class"] == p.parent.name for one, p in zip(answers, paths, strict=True)])


def test_every_series_exists_from_the_start_and_none_has_a_figure(server):
    assert http.head(f"{server.url}/health").status_code == 200
    for code in ("200", "413", "503"):
        assert {"zoo_requests_total", "zoo_label_requests_total"} < set(metrics(server, code=code))
    figures = [value for name, value in metrics(server).items() if "accuracy" in name]
    assert len(figures) == 9 and all(map(isnan, figures))
    assert server.status()["shifted"] is False and server.status()["accuracy"] is None


def test_bad_requests_are_refused_and_never_reach_the_adapter(own, server):
    path, before = next(own.flat_fog.iterdir()), server.status()
    for code, body in (
        (415, b""),
        (415, str(path)),
        (415, encoded(Image.open(path), "EPS")),
        (400, path.read_bytes()[:-60]),
        (413, encoded(Image.new("1", (8000, 8000)), "PNG")),
        (413, encoded(Image.new("1", (7000, 7000)), "PNG")),
        (413, iter([bytes(2**20)] * 21)),  # In chunks, with no length.
    ):
        refusal = server.post(body)
        assert refusal.status_code == code and refusal.json()["detail"]
    with opened(server, intake.MOST_BYTES + 1) as connection:
        assert connection.recv(12).endswith(b"413")
    with ExitStack() as queue:
        waiting = [queue.enter_context(opened(server, 10)) for _ in range(intake.MOST_REQUESTS + 1)]
        (refused,), _, _ = select(waiting, [], [], 60)
        assert refused.recv(12).endswith(b"503")
        assert http.get(f"{server.url}/health").ok
        # Stalled uploads give up their places.
        eventually(lambda: server.post(path.read_bytes(), "prompt").ok)
        waiting.remove(refused)
        assert select(waiting, [], [], 60)[0][0].recv(12).endswith(b"503")
    eventually(lambda: server.post(b"").status_code == 415)
    assert server.status()["images"] == before["images"]


def test_large_images_within_the_limits_are_answered(server):
    for size, kind in (((6000, 5000), "JPEG"), ((2500, 2000), "PNG")):
        assert server.post(encoded(Image.new("L", size), kind), "large").ok


def test_idle_connections_are_closed_while_others_are_answered(own, server):
    def is_closed(connection):
        with suppress(ConnectionResetError):
            return connection.recv(1) == b""
        return True

    with ExitStack() as stack:
        logged, count = server.log.read_text(), connections.MOST_CONNECTIONS + 200
        idle = [stack.enter_context(server.connect()) for _ in range(count)]
        idle[-1].sendall(b"POST /predict HTTP/1.1\r\nHost")
        with server.connect() as garbled:
            garbled.sendall(b"\0 no HTTP\r\n\r\n")
            assert garbled.recv(12).endswith(b"400")
        with requests.Session() as newcomer:
            newcomer.trust_env = False
            assert newcomer.get(f"{server.url}/health").ok
        assert metrics(server).get("process_open_fds", 0) < connections.MOST_CONNECTIONS + 50
        assert server.post(next(own.flat_fog.iterdir()).read_bytes(), "busy").ok
        assert all(map(is_closed, idle))
    assert server.log.read_text() == logged


def test_bad_options_are_refused_before_it_starts(own, server, zoo, monkeypatch):
    url, state = server.url, server.state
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


def test_streams_are_limited_and_their_names_stay_text(own, server):
    body, name = next(own.flat_fog.iterdir()).read_bytes(), '../<script>x</script>"} \\ [red]é'
    assert server.post(body, name).ok and server.status(name)["stream"] == name
    assert metrics(server, stream=name)["zoo_images"] == 1
    page = http.get(server.url, params={"stream": name})
    assert page.ok and "<script>x" not in page.text
    assert [server.post(body, bad).status_code for bad in ("a\nb", "x" * 101)] == [400, 400]
    assert server.post(b"no image", "other").status_code == 415
    assert http.get(f"{server.url}/status?stream=other").status_code == 404
    codes = [server.post(body, str(number)).status_code for number in range(STREAMS)]
    assert codes == [200] * (STREAMS - 1) + [429] and server.post(body, name).ok
    assert http.delete(f"{server.url}/streams?stream=0").status_code == 204
    assert server.post(body, "other").ok


def test_a_label_is_taken_once_and_a_bad_one_is_refused(own, server):
    (answer,) = server.answers([next(own.rings.glob("*/*"))], "labelled")
    results = [server.label(answer, name).json() for name in ("=1+1", "=1+1", " RING")]
    assert results == [{"result": result} for result in ("added", "repeated", "corrected")]
    assert server.label({"id": answer["id"][1:]}, "Ring").status_code == 404
    assert "Did you mean 'Ring'" in server.label(answer, "Rings").json()["detail"]
    for body in (b"", b"[]", b"\xff", b'{"id": "a"}', b'{"id": 1, "class": true}', b"[" * 4000):
        assert http.post(f"{server.url}/label", body).status_code == 400
    assert http.post(f"{server.url}/label", bytes(5000)).status_code == 413
    status = server.status("labelled")
    assert (status["labels"], status["measured"]["value"], status["estimated"]) == (1, 1, None)


@contextmanager
def prometheus(server):
    """With the manual's files, which it must accept as they are, but far less patient.

    It yields a function from a query to the labels of the series that match.
    """
    blocks = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.S)
    config, rules = map(yaml.safe_load, blocks)
    config["scrape_configs"][0]["static_configs"] = [{"targets": [server.url.partition("//")[2]]}]
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    hasty = [rule | {"for": "1s", "labels": {"hasty": "1"}} for rule in rules["groups"][0]["rules"]]
    rules["groups"].append({"name": "hasty", "rules": hasty})
    Path("prometheus.yml").write_text(yaml.safe_dump(config))
    Path(config["rule_files"][0]).write_text(yaml.safe_dump(rules))
    log = Path("prometheus.log")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with (
        log.open("w") as file,
        subprocess.Popen([*command, f"--web.listen-address={address}"], stderr=file) as process,
    ):

        def series(query):
            assert process.poll() is None, log.read_text()
            if "ready to receive" not in log.read_text():
                return []
            found = http.get(f"http://{address}/api/v1/query", params={"query": query}).json()
            return [one["metric"] for one in found["data"]["result"]]

        try:
            yield series, {rule["alert"] for rule in hasty}
        finally:
            process.kill()


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs the program `prometheus`")
def test_the_manuals_alerts_fire_for_harm_and_for_no_order_of_clean_images(own, noise, server):
    with prometheus(server) as (series, alerts):
        clean, fog = shuffled(own.clean), shuffled(own.fog, own.more_fog)
        orders = {"random": clean, "by class": sorted(clean), "one class": shuffled(own.rings)}
        for name, paths in orders.items():
            for path in paths:
                answer = server.post(path.read_bytes(), name).json()
                assert name != "random" or server.label(answer, path.parent.name).ok
        for answer in server.answers(shuffled(noise), "noise"):
            server.label(answer, None)
        # Labels that side with the saved model: to them, correcting the fog is harm.
        saved = library.Adapter(model := library.load(own.model), method="static")(fog)["class"]
        for answer, output in zip(server.answers(fog, "harmed"), saved.argmax(1), strict=True):
            server.label(answer, model.classes["class"][output])

        def firing():
            return {(a["stream"], a["alertname"]) for a in series('ALERTS{alertstate="firing"}')}

        expected = {("noise", name) for name in alerts - {"AdaptingDidHarm"}}
        eventually(lambda: firing() >= expected | {("harmed", "AdaptingDidHarm")})
        eventually(lambda: len(series('zoo_unfamiliar_ratio{stream!=""} >= 0')) == 5)
        ever = series("count_over_time(ALERTS[10m])")  # Pending ones too.
        assert {alert.get("stream") for alert in ever} == {"noise", "harmed"}
    assert server.status("noise")["estimated"] is None
    assert isnan(metrics(server, stream="noise")["zoo_estimated_accuracy"])
    assert "Stream 'harmed': Labels show that adapting does harm" in server.log.read_text()


def test_it_adapts_reports_and_resumes_after_a_kill(own, shared_cache, server):
    clean, fog, more_fog = map(shuffled, (own.clean, own.fog, own.more_fog))
    early = server.answers(clean, "other")
    assert accuracy(server.answers(clean), clean) > 0.9 and server.status()["shifted"] is False
    server.answers(fog)
    eventually(lambda: accuracy(server.answers(more_fog), more_fog) > 0.85)
    eventually(lambda: server.status()["accuracy"])
    status, gauges = server.status(), metrics(server)
    assert status["shifted"] and status["action"] != "nothing"
    assert server.status("other")["shifted"] is False
    assert gauges["zoo_shifted"] == 1 and gauges["zoo_images"] == status["images"]
    assert gauges["zoo_batch_images_count"] < gauges["zoo_batch_images_sum"]
    assert f"Since image {status['since']} the images look" in server.log.read_text()
    assert "<svg" in http.get(server.url).text

    reader = library.Adapter(library.load(own.model), own.source)
    eventually(lambda: reader.load(server.state) or reader.status().shifted)
    before = reader.record()
    server.process.kill()
    server.process.wait()
    with served(own.model, shared_cache, server.state, "--source", own.source) as again:
        resumed = again.status()
        assert all(resumed[name] == status[name] for name in ("shifted", "since", "since_time"))
        assert accuracy(again.answers(fog), fog) > 0.85
        assert all(again.label(*pair).ok for pair in zip(early[:5], ["Ring"] * 5, strict=True))
        again.process.terminate()
        again.process.wait()
    reader.load(server.state)
    assert reader.status().images == resumed["images"] + 80 and reader.status("other").labels == 5
    assert reader.record().history[0].time == before.history[0].time
