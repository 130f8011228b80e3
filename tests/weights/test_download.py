import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from detector import UserError
from detector.weights.download import locate_weights


def archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr("data.pkl", bytes(600_000))
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch):
    class Release(BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append(self.path)
            self.send_response(served.status)
            self.send_header("Content-Length", str(len(served.content)))
            self.end_headers()
            self.wfile.write(served.content[: served.sent])

        def log_message(self, *_):
            """Standard error stays clean."""

    with HTTPServer(("127.0.0.1", 0), Release) as served:
        served.asked, served.status, served.content, served.sent = [], 200, archive(), None
        monkeypatch.setenv("DETECTOR_WEIGHTS_URL", f"http://127.0.0.1:{served.server_port}/release/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def test_a_released_name_is_downloaded_once_and_its_licence_named(server, caplog):
    caplog.set_level("INFO", "detector")
    assert locate_weights("yolo26n.pt").read_bytes() == server.content
    assert locate_weights("yolo26n.pt").is_relative_to(Path(".cache").absolute())
    assert server.asked == ["/release/yolo26n.pt"] and "AGPL-3.0" in caplog.text


def test_a_local_file_or_another_name_is_never_downloaded(server):
    Path("yolov8s.pt").touch()
    for name in ("yolov8s.pt", "yolo26n-seg.pt", "models/yolo11n.pt"):
        assert locate_weights(name) == Path(name)
    assert not server.asked


@pytest.mark.parametrize("fault", [{"sent": 300_000}, {"status": 404}, {"content": b"<html>Sign in</html>"}])
def test_a_failed_download_leaves_nothing_and_says_where_the_file_is(server, fault):
    vars(server).update(fault)
    with pytest.raises(UserError, match=r"Get http://127\S*/yolo11n\.pt another way"):
        locate_weights("yolo11n.pt")
    assert not [path for path in Path(".cache").rglob("*") if path.is_file()]
