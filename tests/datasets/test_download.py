import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from torsor_pyg.datasets import ModelNetMultiView, _download
from torsor_pyg.datasets._modelnet import CLASSES

MESH = "OFF\n4 2 0\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n3 0 1 2\n3 0 1 3\n"


def archive(classes=CLASSES["10"], extra=()):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as zipped:
        for name in [f"ModelNet10/{c}/{split}/{c}.off" for c in sorted(classes) for split in ("train", "test")] + list(
            extra
        ):
            zipped.writestr(name, MESH)
    return content.getvalue()


@pytest.fixture
def server(monkeypatch):
    """Answers on the loopback address with its `body`, or with 404."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            self.send_response(200 if self.server.body else 404)
            self.end_headers()
            self.wfile.write(self.server.body)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.requests, http.body = 0, b""
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            ModelNetMultiView, "urls", dict.fromkeys(CLASSES, f"http://127.0.0.1:{http.server_port}/a.zip")
        )
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


def test_it_downloads_once_and_keeps_the_users_files(server, tmp_path):
    server.body = archive(extra=["__MACOSX/ModelNet10/bed/train/._bed.off", "ModelNet10/README.txt"])
    (tmp_path / "notes.txt").write_text("mine")
    assert len(ModelNetMultiView(tmp_path)) == len(ModelNetMultiView(tmp_path, train=False)) == 10
    assert server.requests == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ModelNet10", "notes.txt", "processed"]


def test_a_zip_that_the_user_fetched_is_used_and_kept(server, tmp_path):
    (tmp_path / "ModelNet10.zip").write_bytes(archive())
    assert len(ModelNetMultiView(tmp_path)) == 10 and server.requests == 0 and (tmp_path / "ModelNet10.zip").exists()


@pytest.mark.parametrize(
    ("body", "error", "cause"),
    [
        (b"", OSError, "404"),
        (b"<html>Moved</html>", ValueError, "not a zip"),
        (archive()[:-40], ValueError, "not a zip"),
        (archive().replace(b"0 0 1\n", b"0 0 2\n", 1), ValueError, "CRC"),
        (archive(CLASSES["10"] - {"bed"}), ValueError, "lacks the class folders bed/test"),
        (archive(extra=["../outside/train/a.off"]), ValueError, "outside the folder"),
    ],
    ids=["404", "html", "truncated", "flipped byte", "missing class", "parent path"],
)
def test_a_bad_download_leaves_nothing_behind(server, tmp_path, body, error, cause):
    server.body = body
    with pytest.raises(error, match=cause):
        ModelNetMultiView(tmp_path / "root")
    assert list(tmp_path.rglob("*")) == [tmp_path / "root"]


def test_an_archive_over_the_limit_is_refused(server, tmp_path, monkeypatch):
    server.body = archive()
    monkeypatch.setattr(_download, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(ValueError, match="the limit is 100"):
        ModelNetMultiView(tmp_path)


def test_a_folder_in_the_way_is_left_alone(server, tmp_path):
    (tmp_path / "ModelNet10").mkdir()
    (tmp_path / "ModelNet10" / "thesis.tex").write_text("mine")
    with pytest.raises(ValueError, match="in the way"):
        ModelNetMultiView(tmp_path)
    assert (tmp_path / "ModelNet10" / "thesis.tex").read_text() == "mine" and server.requests == 0
