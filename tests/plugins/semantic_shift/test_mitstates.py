import socket

import pytest

from zoo import ZooError
from zoo_semantic_shift.datasets.mitstates import MitStates


def test_it_downloads_once_with_progress(zip_server, capsys, monkeypatch):
    monkeypatch.setattr("zoo.core.progress.SECONDS_BETWEEN_LINES", -1)
    zip_server.content = bytes(2**19) + zip_server.content  # A zip may begin with anything.
    assert [len(MitStates(url=zip_server.url).load()) for _ in range(2)] == [54, 54]
    assert zip_server.requests == 1
    assert "Downloading MIT-States: 4" in capsys.readouterr().err


def test_a_cut_download_leaves_nothing_and_is_tried_again(zip_server):
    zip_server.missing = 1000
    with pytest.raises(ZooError, match="Cannot download"):
        MitStates(url=zip_server.url).load()
    zip_server.missing = 0
    assert len(MitStates(url=zip_server.url).load()) == 54


def test_with_no_network_it_says_where_the_data_is_and_what_to_do(zoo, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/release_dataset.zip"
        refused = zoo("run", "mitstates_continual", f"data.url={url}", "methods=static")
    assert refused.status == 2
    assert all(words in refused.err for words in (url, "data.root", "--smoke"))
