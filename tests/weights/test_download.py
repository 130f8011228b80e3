import hashlib
import io
import json
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch

from detector import UserError
from detector.api import settle
from detector.config.settings import TrainSettings
from detector.model.spec import read_model, read_spec
from detector.stored.checkpoint import load_checkpoint
from detector.training.planning.model import choose_model
from detector.training.prepare import prepare
from detector.weights import download
from detector.weights.download import locate_weights
from detector.weights.families import yolox
from tests.support import MINI, flags
from tests.weights.plain_yolox import plain_yolox

NANO = Path(".cache/detector/weights/yolox_nano.pth")
ONE_STEP = {"imgsz": 64, "epochs": 1, "batch": 12, "val_every": 0, "device": "cpu"}


def archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr("data.pkl", bytes(600_000))
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch):
    """Stands in for every release. `publish` sets what it serves, and takes that for YOLOX's files."""

    class Release(BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append(self.path)
            self.send_response(served.status)
            self.send_header("Content-Length", str(len(served.content)))
            self.end_headers()
            self.wfile.write(served.content[: served.sent])

        def log_message(self, *_):
            """Standard error stays clean."""

    def publish(content):
        served.content = content
        for name, file in yolox.FAMILY.files.items():
            monkeypatch.setitem(yolox.FAMILY.files, name, file._replace(sha256=hashlib.sha256(content).hexdigest()))

    with HTTPServer(("127.0.0.1", 0), Release) as served:
        vars(served).update(asked=[], status=200, sent=None, publish=publish)
        publish(archive())
        monkeypatch.setattr(download, "PAUSES", (0,))
        monkeypatch.setenv("DETECTOR_WEIGHTS_URL", f"http://127.0.0.1:{served.server_port}/release/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("DETECTOR_OFFLINE", raising=False)
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def cached_files():
    return [path for path in Path(".cache/detector").rglob("*") if path.is_file()]


def settled(**given):
    plan = choose_model(settle(TrainSettings, {"data": "data"} | given))
    return plan["model"].value, plan["weights"].value


@pytest.mark.parametrize(
    ("name", "folder", "licence"), [("yolo26n.pt", "ultralytics", "AGPL-3.0"), ("yolox_s.pth", "weights", "Apache 2.0")]
)
def test_a_released_name_is_downloaded_once_and_its_licence_named(server, caplog, name, folder, licence):
    caplog.set_level("INFO", "detector")
    assert locate_weights(name).read_bytes() == server.content
    assert locate_weights(name) == Path(".cache/detector", folder, name).absolute()
    assert server.asked == [f"/release/{name}"]
    assert licence in caplog.text


def test_a_local_file_or_another_name_is_never_downloaded(server):
    Path("yolov8s.pt").touch()
    for name in ("yolov8s.pt", "yolo26n-seg.pt", "models/yolo11n.pt"):
        assert locate_weights(name) == Path(name)
    assert not server.asked


@pytest.mark.parametrize("name", ["yolo11n.pt", "yolox_nano.pth"])
@pytest.mark.parametrize("fault", [{"sent": 300_000}, {"status": 404}, {"content": b"<html>Sign in</html>"}])
def test_a_failed_download_leaves_nothing_and_says_where_the_file_is(server, fault, name):
    vars(server).update(fault)
    with pytest.raises(UserError, match=rf"Get http://127\S*/{name} another way"):
        locate_weights(name)
    assert not cached_files()


def test_a_bare_train_starts_from_the_download_and_resumes_without_it(server, cli, few):
    torch.save({"model": plain_yolox()[0]}, buffer := io.BytesIO())
    server.publish(buffer.getvalue())
    result = cli("train", *flags(data=few, out="run", **ONE_STEP))
    assert result.status == 0
    assert "Apache 2.0" in result.err and "Loaded" in result.err and "Warning" not in result.err
    architecture = load_checkpoint(Path("run/last.safetensors")).architecture
    assert architecture.spec == read_spec("pretrained")
    assert architecture.gated == ["p3", "p4", "p5", "out5"]

    assert settled(config="run/config.yaml") == ("pretrained", "yolox_nano.pth")
    NANO.unlink()
    assert cli("train", "--resume", "--out", "run").status == 0
    assert len(server.asked) == 1


@pytest.fixture
def silent_port():
    """Nothing answers here. Until it listens, it refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


@pytest.mark.parametrize("fault", ["cut off", "hash", "cannot be written", "refused", "timed out", "DETECTOR_OFFLINE"])
def test_without_the_weights_a_bare_train_says_why_and_trains_from_scratch(
    server, silent_port, monkeypatch, cli, few, fault
):
    if fault == "cut off":
        server.sent = 1000
    elif fault == "hash":
        server.content += b"changed"
    elif fault == "cannot be written":  # Permissions would not stop a test that runs as root.
        Path(".cache/detector").mkdir(parents=True)
        NANO.parent.symlink_to("unmounted")
    elif fault == "DETECTOR_OFFLINE":
        monkeypatch.setenv("DETECTOR_OFFLINE", "1")
    else:
        monkeypatch.setenv("DETECTOR_WEIGHTS_URL", f"http://127.0.0.1:{silent_port.getsockname()[1]}")
    if fault == "timed out":
        monkeypatch.setattr(download, "TIMEOUT", 0.05)
        silent_port.listen()
    # Narrower layers keep this quick.
    monkeypatch.setattr("detector.weights.architecture.read_model", lambda name: read_model({"default": MINI}[name]))

    result = cli("train", *flags(data=few, out="run", **ONE_STEP))
    (warning,) = [line for line in result.err.splitlines() if "COCO" in line]
    assert fault in warning and "from scratch" in warning and str(NANO) in warning
    assert result.status == 0 and Path("run/last.safetensors").exists()
    record = json.loads(Path("run/run.json").read_text())
    assert record["settings"]["model"] == "default"
    assert record["started_from"].startswith("random weights. yolox_nano.pth was not downloaded")
    assert not list(NANO.parent.glob("*"))


def test_a_file_in_the_cache_is_used_as_it_is_even_offline(server, monkeypatch):
    NANO.parent.mkdir(parents=True)
    NANO.write_text("the user's own")
    assert settled() == ("pretrained", "yolox_nano.pth")
    monkeypatch.setenv("DETECTOR_OFFLINE", "1")
    assert settled() == ("pretrained", "yolox_nano.pth")
    assert NANO.read_text() == "the user's own" and not server.asked


@pytest.mark.parametrize(
    ("given", "start"),
    [
        ({"scale": "t"}, ("pretrained", "yolox_tiny.pth")),
        ({"nms": False}, ("pretrained-nms-free", "yolox_nano.pth")),
        ({"model": "pretrained", "scale": "m"}, ("pretrained", "yolox_m.pth")),
        ({"model": "mine.yaml"}, ("mine.yaml", "yolox_nano.pth")),
        ({"model": "pretrained", "weights": "mine.pth", "scale": "s"}, ("pretrained", "mine.pth")),
        ({"config": "nano.yaml", "scale": "s"}, ("pretrained", "yolox_s.pth")),
        ({"config": "nano.yaml", "weights": "yolox_s.pth"}, ("pretrained", "yolox_s.pth")),
        ({"model": "without.yaml"}, ("without.yaml", None)),
        ({"model": "best.pt"}, (None, "best.pt")),
    ],
)
def test_the_start_follows_the_flags(server, given, start):
    Path("mine.yaml").write_text("base: pretrained\nattention: {p4: cbam}")
    Path("without.yaml").write_text("base: mine.yaml\nweights: null")
    Path("nano.yaml").write_text("model: pretrained\nweights: yolox_nano.pth\nscale: n")
    assert settled(**given) == start


@pytest.mark.parametrize(
    ("given", "model"),
    [
        ({"model": "default"}, "default"),
        ({"model": "yolox"}, "yolox"),
        ({"weights": "none"}, "default"),
        ({"model": "pretrained", "weights": "none"}, "pretrained"),
        ({"config": "config.yaml"}, "default"),
    ],
)
def test_these_train_from_scratch_and_download_nothing(server, few, given, model):
    Path("config.yaml").write_text("model: null\nscale: n\nweights: null\n")
    setup = prepare(settle(TrainSettings, {"data": few} | given))
    assert setup.record.architecture.spec == read_spec(model)
    assert setup.record.weights is None and not server.asked


def test_the_demos_and_a_scale_without_weights_download_nothing(server):
    assert settled(data="demo") == settled(scale="x") == ("default", None)
    assert not server.asked


@pytest.mark.parametrize("given", [{}, {"weights": "yolox_nano.pth"}])
def test_yolox_is_fine_tuned_at_one_size_with_our_attention_or_without(server, few, given):
    torch.save({"model": plain_yolox()[0]}, buffer := io.BytesIO())
    server.publish(buffer.getvalue())
    assert (
        prepare(TrainSettings(data=few, **given)).card.imgsz == prepare(TrainSettings(data=few, model=MINI)).card.imgsz
    )


def test_a_released_file_and_another_scale_are_refused_by_both_names(server, cli, few):
    contradiction = flags(data=few, model="pretrained", weights="yolox_s.pth", scale="n")
    assert cli("train", *contradiction).refused("--weights yolox_s.pth", "--scale is n")
    assert not server.asked


def test_a_start_that_was_asked_for_is_never_swapped_for_another(server, cli, few):
    server.status = 404
    assert cli("train", "--data", few, "--model", "pretrained").refused("yolox_nano.pth was not downloaded")
    assert cli("train", "--data", few, "--model", "pretrained", "--scale", "x").refused("none at x")
    assert cli("train", "--data", few, "--model", "a.pt", "--weights", "b.pt").refused("Give one of them")


def test_a_model_cannot_name_a_family_of_several_networks(cli, few):
    Path("mine.yaml").write_text("base: yolo11\nweights: Ultralytics")
    assert cli("train", "--data", few, "--model", "mine.yaml").refused("'weights'", "Choose from: YOLOX")
