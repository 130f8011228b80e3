import pickle
import random
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import detector
from detector.media.images import read_image
from detector.weights.families.ultralytics import rename
from detector.weights.loading import open_weights
from tests.support import QUICK, flags, liven, network


def ultralytics_file(config="yolo26n.yaml", kind="DetectionModel", classes=3, live=False, edit=None, **train_args):
    """Saved as Ultralytics' trainer saves: the whole module, in half precision."""
    from ultralytics.cfg import get_cfg
    from ultralytics.nn import tasks

    model = getattr(tasks, kind)(config, nc=classes, verbose=False)
    model = liven(model) if live else model.eval()
    model.names, model.args = dict(enumerate(["circle", "square", "other", "more", "most"][:classes])), get_cfg()
    if edit:
        edit(model.model)
    torch.save(
        {"model": None, "ema": model.half(), "train_args": {"imgsz": 96, "task": "detect"} | train_args}, "theirs.pt"
    )
    return model.float()


@pytest.mark.parametrize(("scale", "classes"), [("n", 3), ("s", 1), ("m", 5)])
def test_same_weights_give_the_same_outputs(scale, classes):
    original = ultralytics_file(f"yolo26{scale}.yaml", classes=classes, live=True)
    checkpoint = open_weights("theirs.pt")
    assert (checkpoint.architecture.scale, checkpoint.imgsz, len(checkpoint.classes)) == (scale, 96, classes)
    images = torch.rand(2, 3, 64, 96)
    original.model[-1].training = True  # the head alone, so that it returns both branches undecoded
    with torch.no_grad():
        theirs = original(images)
        model = checkpoint.model()
        for name in ("one2many", "one2one"):
            maps = [x.flatten(2) for x in getattr(model.head, name)(model.features(images))]
            assert maps[3][:, 0].std() > 0.01
            torch.testing.assert_close(torch.cat(maps[:3], 2), theirs[name]["boxes"], rtol=1e-3, atol=1e-3)
            torch.testing.assert_close(torch.cat(maps[3:], 2), theirs[name]["scores"], rtol=1e-3, atol=1e-3)


def test_every_command_takes_the_file(cli, few):
    from ultralytics import YOLO

    ultralytics_file(live=True)
    image = few / "valid/0001.png"
    theirs = YOLO("theirs.pt").predict(image, nms=False, rect=False, conf=1e-5, imgsz=96, verbose=False)[0].boxes
    ours = detector.load("theirs.pt").predict(read_image(image), conf=1e-5)[0].detections
    np.testing.assert_allclose([found.box for found in ours[:5]], theirs.xyxy[:5], atol=0.1)
    assert cli("info", "--weights", "theirs.pt", "--json").json["imgsz"] == [96, 96]
    assert "no class named triangle" in cli("val", "--weights", "theirs.pt", "--data", few).err
    settings = {key: value for key, value in QUICK.items() if key != "model"}
    trained = cli("train", "--weights", "theirs.pt", "--data", few, *flags(**settings))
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
    ultralytics_file(config, kind)
    assert cli("info", "--weights", "theirs.pt").refused(words)


@pytest.mark.parametrize("family", ["yolov8", "yolo11"])
def test_older_families_give_ultralytics_detections_here_and_in_onnx(few, family):
    from ultralytics import YOLO

    ultralytics_file(f"{family}n.yaml", live=True)
    image = few / "valid/0001.png"
    theirs = YOLO("theirs.pt").predict(image, rect=False, conf=1e-5, imgsz=96, verbose=False)[0].boxes
    for weights in ("theirs.pt", detector.export(weights="theirs.pt").file):
        ours = detector.load(weights).predict(image, conf=1e-5)[0].detections
        assert len(ours) == len(theirs) > 3
        np.testing.assert_allclose([found.box for found in ours[:10]], theirs.xyxy[:10], atol=0.1)
        np.testing.assert_allclose([found.score for found in ours], theirs.conf, rtol=1e-2)
    settings = {key: value for key, value in QUICK.items() if key != "model"} | {"epochs": 1}
    run = detector.train(data=few, weights="theirs.pt", attention=["p4=se"], **settings)
    assert "many_dfl" in (run.out / "metrics.jsonl").read_text()


@pytest.mark.parametrize("family", ["yolov8", "yolo11"])
@pytest.mark.parametrize("scale", "smlx")
def test_older_families_have_ultralytics_tensors_at_every_scale(family, scale):
    from ultralytics.nn.tasks import parse_model, yaml_model_load

    with torch.device("meta"):
        theirs = torch.nn.ModuleDict({"model": parse_model(yaml_model_load(f"{family}{scale}.yaml"), 3, False)[0]})
        ours = network(family, scale=scale, classes=80).state_dict()
    named = theirs.state_dict()
    wanted = {rename(name, family, named): tensor.shape for name, tensor in named.items() if ".dfl." not in name}
    assert {name: tensor.shape for name, tensor in ours.items()} == wanted


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda layers: setattr(layers[9].m, "kernel_size", 7), "kernel_size"),
        (lambda layers: setattr(layers[9], "n", 2), "the n of model.9"),
        (lambda layers: setattr(layers[3], "act", torch.nn.ReLU()), "activation"),
        (lambda layers: setattr(layers[2].m[0], "add", False), "the add of"),
        (lambda layers: setattr(layers[11], "mode", "bilinear"), "mode"),
        (lambda layers: setattr(layers[12], "f", [-1, 5]), "what layer 12 reads"),
    ],
)
def test_an_edited_layer_with_the_same_tensors_is_refused(cli, edit, words):
    ultralytics_file(edit=edit)
    assert cli("info", "--weights", "theirs.pt").refused("changed network", words)


def test_albumentations_in_the_settings_are_passed_over(monkeypatch):
    module = types.ModuleType("albumentations.augmentations")
    module.Blur = type("Blur", (), {"__module__": module.__name__})
    monkeypatch.setitem(sys.modules, "albumentations", types.ModuleType("albumentations"))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    blur = module.Blur()
    vars(blur).update(p=0.5, random_generator=np.random.default_rng(0), py_random=random.Random(0))
    ultralytics_file(augmentations=[blur])
    assert len(open_weights("theirs.pt").classes) == 3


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
