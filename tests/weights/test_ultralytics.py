import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import detector
from detector.data.images import read_image
from detector.weights.loading import open_weights
from tests.support import QUICK, flags, liven


def peer_file(config="yolo26n.yaml", kind="DetectionModel", classes=3, live=False):
    """Saved as Ultralytics' trainer saves: the whole module, in half precision."""
    from ultralytics.cfg import get_cfg
    from ultralytics.nn import tasks

    model = getattr(tasks, kind)(config, nc=classes, verbose=False)
    model = liven(model) if live else model.eval()
    model.names, model.args = dict(enumerate(["circle", "square", "other", "more", "most"][:classes])), get_cfg()
    torch.save({"model": None, "ema": model.half(), "train_args": {"imgsz": 96, "task": "detect"}}, "peer.pt")
    return model.float()


@pytest.mark.parametrize(("scale", "classes"), [("n", 3), ("s", 1), ("m", 5), ("l", 2), ("x", 3)])
def test_same_weights_give_the_same_outputs(scale, classes):
    peer = peer_file(f"yolo26{scale}.yaml", classes=classes, live=True)
    checkpoint = open_weights("peer.pt")
    assert (checkpoint.architecture.scale, checkpoint.imgsz, len(checkpoint.classes)) == (scale, 96, classes)
    images = torch.rand(2, 3, 64, 96)
    peer.model[-1].training = True  # the head alone, so that it returns both branches undecoded
    with torch.no_grad():
        theirs = peer(images)
        model = checkpoint.model()
        for name in ("one2many", "one2one"):
            maps = [x.flatten(2) for x in getattr(model.head, name)(model.features(images))]
            assert maps[3][:, 0].std() > 0.01
            torch.testing.assert_close(torch.cat(maps[:3], 2), theirs[name]["boxes"], rtol=1e-3, atol=1e-3)
            torch.testing.assert_close(torch.cat(maps[3:], 2), theirs[name]["scores"], rtol=1e-3, atol=1e-3)


def test_every_command_takes_the_file(cli, few):
    from ultralytics import YOLO

    peer_file(live=True)
    image = few / "valid/0001.png"
    theirs = YOLO("peer.pt").predict(image, nms=False, rect=False, conf=1e-5, imgsz=96, verbose=False)[0].boxes
    ours = detector.load("peer.pt").predict(read_image(image), conf=1e-5)[0].detections
    np.testing.assert_allclose([found.box for found in ours[:5]], theirs.xyxy[:5], atol=0.1)
    assert cli("info", "--weights", "peer.pt", "--json").json["imgsz"] == [96, 96]
    assert "no class named triangle" in cli("val", "--weights", "peer.pt", "--data", few).err
    assert cli("export", "--weights", "peer.pt").status == 0
    settings = {key: value for key, value in QUICK.items() if key != "model"}
    trained = cli("train", "--weights", "peer.pt", "--data", few, *flags(**settings))
    assert trained.status == 0 and "2 of 3 classes keep their rows" in trained.err


@pytest.mark.parametrize(
    ("config", "kind", "words"),
    [
        ("yolov5n.yaml", "DetectionModel", "YOLOv5"),
        ("yolo26n-seg.yaml", "SegmentationModel", "segmentation"),
        ("yolo26n-p2.yaml", "DetectionModel", "changed network"),
    ],
)
def test_other_families_are_refused_by_name(cli, config, kind, words):
    peer_file(config, kind)
    assert cli("info", "--weights", "peer.pt").refused(words)


class Writes:
    def __reduce__(self):
        return open, ("written", "w")


@pytest.mark.parametrize("dump", [torch.save, lambda value, name: Path(name).write_bytes(pickle.dumps(value))])
def test_a_pickle_that_would_write_a_file(cli, dump):
    dump({"model": Writes()}, "bad.pt")
    assert cli("info", "--weights", "bad.pt").refused("bad.pt")
    assert not Path("written").exists()


def test_cut_off_and_foreign_files(cli):
    torch.save({"weight": torch.zeros(1000)}, "foreign.pt")
    assert cli("info", "--weights", "foreign.pt").refused("not an Ultralytics checkpoint")
    for name in ("cut.pt", "cut.safetensors"):
        Path(name).write_bytes(Path("foreign.pt").read_bytes()[:2000])
        assert cli("info", "--weights", name).refused("cut off")
