import hashlib

import pytest

from tests.data.loopback import serve_directory
from tests.data.samples import write_files
from yolojax.errors import UserError
from yolojax.runtime.download import MAX_ATTEMPTS, fetch_file

CONTENT = bytes(range(256)) * 100
CHECKSUM = f"sha1:{hashlib.sha1(CONTENT).hexdigest()}"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("yolojax.runtime.download.RETRY_DELAY_SECONDS", 0)
    with serve_directory(
        write_files(tmp_path / "site", {"valid": CONTENT, "corrupt": CONTENT[::-1]})
    ) as url_and_requests:
        yield url_and_requests


def test_mirrors_are_tried_in_order_and_download_is_cached(tmp_path, server):
    base_url, requested_paths = server
    paths = ["/missing", "/truncated/valid", "/corrupt", "/valid"]
    for _ in range(2):
        file = fetch_file("model", [base_url + path for path in paths], CHECKSUM, tmp_path / "cache")
        assert (file, file.read_bytes()) == (tmp_path / "cache/model", CONTENT)
    assert requested_paths == ["/missing", *["/truncated/valid"] * MAX_ATTEMPTS, "/corrupt", "/valid"]


def test_dropped_connection_is_retried_and_the_file_follows_the_umask(tmp_path, server):
    file = fetch_file("model", [f"{server[0]}/truncated-once/valid"], CHECKSUM, tmp_path / "cache")
    assert (file.read_bytes(), len(server[1])) == (CONTENT, 2)
    assert file.stat().st_mode == (tmp_path / "site/valid").stat().st_mode


def test_failed_download_leaves_no_file_and_reports_urls_and_path(tmp_path, server):
    urls = [server[0] + path for path in ("/missing", "/truncated/valid", "/corrupt")]
    with pytest.raises(UserError) as error:
        fetch_file("model", urls, CHECKSUM, tmp_path / "cache", hint="Example hint.")
    for part in (*urls, "HTTP 404", "checksum mismatch", CHECKSUM, f"save it as {tmp_path / 'cache/model'}"):
        assert part in str(error.value)
    assert str(error.value).endswith("Example hint.")
    assert not [file for file in (tmp_path / "cache").iterdir() if file.suffix != ".lock"]


def test_existing_file_with_wrong_checksum_is_not_overwritten(tmp_path, server):
    write_files(tmp_path, {"model": b"existing"})
    with pytest.raises(UserError, match="model does not have the checksum"):
        fetch_file("model", [f"{server[0]}/valid"], CHECKSUM, tmp_path)
    assert (tmp_path / "model").read_bytes() == b"existing"
    assert not server[1]
