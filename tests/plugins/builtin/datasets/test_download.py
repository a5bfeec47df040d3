import shutil
import socket
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from zoo import ZooError
from zoo_builtin.datasets.download import download_zip
from zoo_semantic_shift.datasets.mitstates import MitStates


@pytest.fixture
def server(photos, own_cache, monkeypatch):
    """Serves the photos' zip on loopback. `missing` bytes are promised but not sent."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(200)
            self.send_header("Content-Length", str(len(server.content) + server.missing))
            self.end_headers()
            self.wfile.write(server.content)

        def log_message(self, *arguments):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.content = Path(shutil.make_archive("photos", "zip", photos)).read_bytes()
    server.url, server.requests, server.missing = (
        f"http://127.0.0.1:{server.server_port}/a.zip",
        0,
        0,
    )
    Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_it_downloads_once_with_progress(server, capsys, monkeypatch):
    monkeypatch.setattr("zoo.core.progress.SECONDS_BETWEEN_LINES", -1)
    server.content = bytes(2**19) + server.content  # A zip may begin with anything.
    assert [len(MitStates(url=server.url).load()) for _ in range(2)] == [54, 54]
    assert server.requests == 1
    assert "Downloading MIT-States: 4" in capsys.readouterr().err


def test_a_cut_download_leaves_nothing_and_is_tried_again(server):
    server.missing = 1000
    with pytest.raises(ZooError, match="Cannot download"):
        MitStates(url=server.url).load()
    server.missing = 0
    assert len(MitStates(url=server.url).load()) == 54


def test_a_login_page_or_a_wrong_checksum_is_not_kept(server, own_cache):
    with pytest.raises(ZooError, match="wrong checksum"):
        download_zip("data", server.url, "md5:" + "0" * 32)
    server.content = b"<html>Log in</html>"
    with pytest.raises(ZooError, match="no zip file"):
        download_zip("data", server.url)
    assert not list(own_cache.rglob("*.zip"))


def test_with_no_network_it_says_where_the_data_is_and_what_to_do(zoo, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/release_dataset.zip"
        refused = zoo("run", "mitstates_continual", f"data.url={url}", "methods=static")
    assert refused.status == 2
    assert all(words in refused.err for words in (url, "data.root", "--smoke"))
