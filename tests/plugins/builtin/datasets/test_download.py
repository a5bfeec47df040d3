import pytest

from zoo import ZooError
from zoo_builtin.datasets.download import download_zip


def test_a_login_page_or_a_wrong_checksum_is_not_kept(zip_server, own_cache):
    with pytest.raises(ZooError, match="wrong checksum"):
        download_zip("data", zip_server.url, "md5:" + "0" * 32)
    zip_server.content = b"<html>Log in</html>"
    with pytest.raises(ZooError, match="no zip file"):
        download_zip("data", zip_server.url)
    assert not list(own_cache.rglob("*.zip"))
