"""Ultralytics' YAML and checkpoints, against Ultralytics itself."""

import collections
import pickle
import random
import re
import sys
import types
import zipfile
from pathlib import Path

import cv2
import dill
import numpy as np
import pytest
import torch
import yaml
from torch import nn

import detector
from detector.errors import UserError
from detector.model.architecture import Architecture
from detector.model.attention import KINDS
from detector.model.blocks import BLOCKS
from detector.model.builder import build
from detector.model.spec import NamedModel, find_model, read_model, read_spec
from detector.runtime import limits
from detector.weights.loading import open_weights
from detector.weights.transfer import transfer
from tests.support import CLASSES, QUICK, flags, liven, network
from tests.ultralytics_files import (
    assert_same_detections,
    assert_same_outputs,
    insert_row,
    live_file,
    save_theirs,
    small_yaml,
    their_detections,
    their_model,
    their_yaml,
)

CBAM = [-1, 1, "CBAM", [256]]
TRAINING = {key: value for key, value in QUICK.items() if key != "model"} | {"epochs": 1}


def written(values, name="theirs.yaml"):
    Path(name).write_text(yaml.safe_dump(values, sort_keys=False))
    return name


def assert_loads_as(theirs, shape=(2, 3, 64, 128)):
    checkpoint = open_weights("theirs.pt")
    assert_same_outputs(theirs, checkpoint.model(), torch.rand(shape))
    return checkpoint


@pytest.mark.parametrize("family", ["yolov8", "yolo11", "yolo12", "yolo26"])
def test_a_stock_yaml_is_the_shipped_model_at_every_scale(family):
    model = read_model(written(their_yaml(f"{family}s.yaml"), f"{family}s.yaml"))
    shipped = read_spec(family)
    assert model == NamedModel(shipped, "s")
    assert list(model.spec.nodes) == list(shipped.nodes)


@pytest.mark.parametrize("name", ["yolov8x-ghost-p2.yaml", "yolo11m.yaml", "yolo12l.yaml", "yolo26s-p2.yaml"])
def test_their_names_build_with_their_parameters(name):
    from ultralytics.nn.tasks import parse_model

    model = read_model(name)
    with torch.device("meta"):
        theirs, _ = parse_model(their_yaml(name), 3, False)
        ours = build(Architecture(spec=model.spec, scale=model.scale), 80)
    their_shapes = [weight.shape for key, weight in theirs.named_parameters() if ".dfl." not in key]
    assert sorted(weight.shape for weight in ours.parameters()) == sorted(their_shapes)


def test_a_file_that_names_no_scale_takes_the_weights_or_its_first():
    values = their_yaml("yolo11.yaml")
    assert read_model(written(values)).scale is None
    values["scales"] = dict(reversed(values["scales"].items()))
    assert read_model(written(values, "yolo11-mine.yaml")).scale == "x"
    assert read_model("yolo11s-mine.yaml").scale == "s"


def test_shipped_names_need_no_ultralytics(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert read_model("yolo12s.yaml") == read_model(find_model("yolo12s")) == NamedModel(read_spec("yolo12"), "s")
    with pytest.raises(UserError, match="does not exist"):
        read_model("yolov8n-p2.yaml")


@pytest.mark.parametrize("name", ["yolo26m.yaml", "yolo26n-p6.yaml", "yolov8n-p6.yaml", "yolov8n-ghost.yaml"])
def test_a_checkpoint_gives_their_outputs(name):
    checkpoint = assert_loads_as(live_file(their_yaml(name, narrow=True)))
    assert checkpoint.imgsz == (128 if "p6" in name else 96)
    assert ("p6" in checkpoint.architecture.spec.nodes) == ("p6" in name)


def test_yolo12_at_a_large_scale_gives_their_outputs():
    values = their_yaml("yolo12l.yaml")
    values["scales"]["l"] = [0.25, 0.25, 512]
    assert_loads_as(live_file(values), shape=(2, 3, 96, 160))  # its areas are then not whole rows


def test_their_detections_here_and_from_onnx(few):
    values = small_yaml()
    insert_row(values, 4, [-1, 1, "A2C2f", [128, True, 4]])
    insert_row(values, 2, [-1, 1, "CBAM", [32, 3]])
    live_file(values)
    image = few / "valid/0001.png"
    theirs = their_detections("theirs.pt", image, 96)
    for weights in ("theirs.pt", detector.export(weights="theirs.pt").file):
        assert_same_detections(detector.load(weights).predict(image, conf=1e-5)[0].detections, theirs)


def test_every_command_takes_the_file(cli, few):
    live_file(small_yaml())
    assert cli("info", "--latency", "false", "--model", "theirs.pt", "--json").json["imgsz"] == [96, 96]
    assert "no class named triangle" in cli("val", "--weights", "theirs.pt", "--data", few).err
    trained = cli("train", "--weights", "theirs.pt", "--data", few, "--attention", "p3=se", *flags(**TRAINING))
    assert trained.status == 0 and "1 of the 3 classes" in trained.err
    assert "many_dfl" in Path("runs/train/metrics.jsonl").read_text()


def test_convert_writes_named_nodes_and_keeps_an_edited_file(cli):
    values = insert_row(their_yaml("yolo11s.yaml"), 4, CBAM)
    values["activation"] = "nn.LeakyReLU(0.1)"
    assert cli("convert", "--model", written(values), "--out", "ours.yaml", "--json").json["scale"] == "s"
    ours = read_model("ours.yaml")
    assert ours == read_model("theirs.yaml")
    assert ours.spec.nodes == read_spec("yolo11").nodes
    assert ours.spec.attention["p3"] == {"type": "ultralytics_cbam"} and ours.spec.activation == "leaky_relu"

    save_theirs(their_model(small_yaml()))
    assert cli("convert", "--model", "theirs.pt", "--out", "ours.yaml").status == 0
    assert read_model("ours.yaml") == NamedModel(open_weights("theirs.pt").architecture.spec, "s")
    Path("ours.yaml").write_text("# mine")
    assert cli("convert", "--model", "theirs.pt", "--out", "ours.yaml").refused("overwritten")


def test_attention_that_a_skip_bypasses_has_a_node_of_its_own():
    values = insert_row(small_yaml(), 2, CBAM)
    values["head"][1][0] = [-1, 2]
    spec = assert_loads_as(live_file(values)).architecture.spec
    assert list(spec.attention) == ["p3_attention"]
    assert spec.nodes["out3"]["from"] == ["p4_up", "p3"]


def edit_at_random(values, generator):
    rows = values["backbone"] + values["head"]
    number = generator.randrange(len(rows) - 1)
    with_width = [row for row in rows if row[2] not in ("nn.Upsample", "Concat", "Detect", "CBAM")]
    edit = generator.choice(["width", "repeats", "cbam", "skip"])
    if edit == "width":
        generator.choice(with_width)[3][0] = generator.choice([64, 100, 128, 200])
    elif edit == "repeats":
        generator.choice(with_width)[1] = generator.randint(1, 5)
    elif edit == "cbam":
        insert_row(values, number, list(CBAM))
    else:
        generator.choice([row for row in rows if row[2] == "Concat"])[0][1] += generator.choice([-1, -1, 1])


def test_random_edits_agree_with_ultralytics_or_are_refused_by_row():
    outcomes = collections.Counter()
    for seed in range(16):
        generator = random.Random(seed)
        values = their_yaml(generator.choice(["yolov8n.yaml", "yolo11n.yaml", "yolo26n.yaml"]), narrow=True)
        for _ in range(3):
            edit_at_random(values, generator)
        try:
            spec = read_spec(written(values))
        except UserError as error:
            assert re.search(r"row \d+", str(error)), seed
            outcomes["refused"] += 1
            continue
        assert assert_loads_as(live_file(values), shape=(1, 3, 64, 64)).architecture.spec == spec, seed
        outcomes["agreed"] += 1
    assert outcomes["agreed"] >= 5 and outcomes["refused"] >= 2


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ([-1, 1, "Mine", [32]], ["row 3 (Mine)", "register_block('Mine')", "--plugin"]),
        ([-1, 1, "SimAM", []], ["row 3 (SimAM)", "[-1, 1, simam, []]"]),
        ([-1, 9, "Conv", [32]], ["row 3 (Conv)", "repeated 3 times"]),
        ([-1, 1, "Conv", [32, 3, 1, 0]], ["row 3 (Conv)", "padding"]),
        ([-1, 1, "Conv", []], ["row 3 (Conv)", "takes [channels, kernel"]),
        ([-1, 1, "Conv", ["many"]], ["row 3 (Conv)", "'channels'"]),
        ([-1, 1, "C2f", [32, "no"]], ["row 3 (C2f)", "True or False"]),
        ([-1, 1, "C2PSA", [64]], ["row 3 (C2PSA)", "width"]),
        ([[-1, 1], 1, "Conv", [32]], ["row 3 (Conv)", "Concat"]),
        ([5, 1, "Conv", [32]], ["row 3 (Conv)", "no earlier row"]),
        ([1, 1, "Conv", [32]], ["row 2 (C2f)", "nothing on the way"]),
        ([[-1, 0], 1, "Concat", [1]], ["row 3", "stride 8", "stride 2"]),
        ([-1, 1, "Conv"], ["row 3", "[from, repeats, module, [arguments]]"]),
        ([-1, 1, "Conv", [16384, 63]], ["parameters", "limit"]),
    ],
)
def test_a_bad_row_is_named(cli, monkeypatch, row, words):
    monkeypatch.setattr(limits, "FOREIGN_PARAMETERS", 10**8)
    assert cli("info", "--latency", "false", "--model", written(insert_row(small_yaml(), 2, row))).refused(
        "theirs.yaml", *words
    )


def test_an_activation_is_never_evaluated(cli):
    assert cli(
        "info", "--latency", "false", "--model", written(small_yaml() | {"activation": "open('written', 'w')"})
    ).refused("nn.ReLU()")
    assert not Path("written").exists()


class Gain(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(channels, 1, 1) + 0.5)

    def forward(self, x):
        return x * self.gain


def test_an_unknown_layer_is_left_out_of_training_and_refused_elsewhere(cli, few, monkeypatch):
    theirs = live_file(insert_row(small_yaml(), 2, [-1, 1, "Gain", [16]]), Gain=Gain)
    assert cli("val", "--weights", "theirs.pt", "--data", few).refused("row 3 (Gain)", "--plugin")
    assert cli("predict", "--weights", "theirs.pt", "--source", few / "valid/0001.png").refused("row 3 (Gain)")
    trained = cli("train", "--weights", "theirs.pt", "--data", few, *flags(**TRAINING))
    assert trained.status == 0 and "row 3 (Gain)" in trained.err

    class Claimant(Gain, detector.Attention):
        def __init__(self, site, *, channels: int):
            super().__init__(site.channels)

        def forward(self, x, source):
            return super().forward(x)

    monkeypatch.setitem(KINDS, "Gain", Claimant)
    assert assert_loads_as(theirs).architecture.spec.attention == {"p3": {"type": "Gain", "channels": 16}}


def test_a_plugin_block_claims_a_row_with_its_repeats_and_its_list(monkeypatch):
    class Join(nn.Module):
        takes_list = True

        def __init__(self, site, *, channels: int, repeats: int = 1):
            super().__init__()

        def forward(self, maps):
            return maps[0]

    monkeypatch.setitem(BLOCKS, "Join", Join)
    values = small_yaml()
    values["head"][1] = [[-1, 2], 6, "Join", [64]]
    expected = {"type": "Join", "from": ["p4_up", "p3"], "channels": 64, "repeats": 6}
    assert read_spec(written(values)).nodes["join3"] == expected


def test_the_layers_around_unknown_ones_keep_their_names_and_load():
    """Here an unknown layer halves a map, and another changes a width."""
    values = their_yaml("yolov8n.yaml", narrow=True)
    stock = read_model(written(values))
    values["backbone"][3][2:] = "ADown", [256]
    values["backbone"][6][2] = "C3"
    values["head"][2][2] = "C3"
    save_theirs(their_model(values))
    checkpoint = open_weights("theirs.pt")
    assert checkpoint.unknown_layers == ("row 3 (ADown)", "row 6 (C3)", "row 12 (C3)")
    assert list(checkpoint.architecture.spec.nodes) == list(stock.spec.nodes)
    loaded = transfer(network("theirs.yaml"), CLASSES, checkpoint)
    new_nodes = {name.split(".")[1] for name in loaded.new if name.startswith("nodes.")}
    assert new_nodes == {"down3", "p4", "mid4"} and loaded.kept_classes == ["circle", "square"]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda layers: setattr(layers[4].m, "kernel_size", 7), "kernel_size"),
        (lambda layers: setattr(layers[4], "n", 2), "the n of model.4"),
        (lambda layers: setattr(layers[4], "m", nn.AvgPool2d(5, 1, 2)), "AvgPool2d"),
        (lambda layers: setattr(layers[3], "act", nn.ReLU()), "activation"),
        (lambda layers: setattr(layers[3].bn, "eps", 1e-5), "eps"),
        (lambda layers: setattr(layers[3].conv, "stride", (1, 1)), "stride"),
        (lambda layers: setattr(layers[2].m[0], "add", False), "the add of"),
        (lambda layers: setattr(layers[2].m[0], "extra", nn.Dropout()), "row 2 (C2f, with Dropout)"),
        (lambda layers: setattr(layers[2], "cv2", layers[2].cv1), "row 2 (C2f, with other tensors"),
        (lambda layers: setattr(layers[5], "mode", "bilinear"), "mode"),
        (lambda layers: setattr(layers[6], "f", [-1, 1]), "what layer 6 reads"),
        (lambda layers: layers[8].dfl.conv.weight.mul_(2), "DFL"),
    ],
)
def test_a_layer_that_differs_from_its_row_is_refused(cli, edit, words):
    values = small_yaml()
    values["head"][3][0] = [7]
    model = their_model(values)
    edit(model.model)
    save_theirs(model)
    assert cli("info", "--latency", "false", "--weights", "theirs.pt").refused("changed network", words)


def test_what_releases_have_built_differently_follows_the_file():
    """The older SPPF, and the biases that some forks give their convolutions."""
    values = small_yaml()
    model = their_model(values)
    model.yaml["backbone"][4][3] = [64, 5, 3, True]
    model.model[3].conv.bias = nn.Parameter(torch.randn(32))
    assert_loads_as(save_theirs(liven(model)))


def test_a_row_that_nothing_reads_is_left_out_of_a_checkpoint():
    values = small_yaml()
    values["head"].insert(3, [-1, 1, "Conv", [32]])
    assert "mid3" not in assert_loads_as(live_file(values)).architecture.spec.nodes


def test_a_model_of_one_channel_sees_the_grey_of_rgb():
    model = their_model(small_yaml(), channels=1)
    first = model.model[0].register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
    liven(model)
    first.remove()
    images = torch.rand(2, 3, 64, 64)
    grey = torch.from_numpy(np.stack([cv2.cvtColor(x.permute(1, 2, 0).numpy(), cv2.COLOR_RGB2GRAY) for x in images]))
    assert_same_outputs(save_theirs(model), open_weights("theirs.pt").model(), images, grey[:, None])


@pytest.mark.parametrize("pickle_module", [pickle, dill])
def test_a_used_criterion_and_custom_augmentations_are_passed_over(monkeypatch, pickle_module):
    from ultralytics.cfg import get_cfg

    module = types.ModuleType("albumentations")
    module.Blur = type("Blur", (), {"__module__": module.__name__})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    blur = module.Blur()
    vars(blur).update(generator=np.random.default_rng(0), random=random.Random(0), seen=collections.defaultdict(list))
    blur.seen["a"].append(np.arange(3))

    model = liven(their_model(small_yaml() | {"end2end": True}))
    model.args = get_cfg()
    box = {"batch_idx": torch.zeros(1), "cls": torch.zeros(1, 1), "bboxes": torch.full((1, 4), 0.5)}
    with torch.no_grad():
        model.loss({"img": torch.rand(1, 3, 64, 64)} | box)
    assert model.criterion is not None
    assert_loads_as(save_theirs(model, pickle_module=pickle_module, train_args={"augmentations": [blur]}))


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [("yolov5n.yaml", "DetectionModel", "YOLOv5"), ("yolov8n-seg.yaml", "SegmentationModel", "segmentation")],
)
def test_other_families_are_refused_by_name(cli, name, kind, words):
    save_theirs(their_model(their_yaml(name, narrow=True), kind=kind))
    assert cli("info", "--latency", "false", "--weights", "theirs.pt").refused(words)


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("dump", [torch.save, lambda value, name: Path(name).write_bytes(pickle.dumps(value))])
@pytest.mark.parametrize("call", [Calls(open, "written", "w"), Calls(np.save, "written", 0), Calls(bytearray, 2**60)])
def test_nothing_that_a_pickle_names_is_run(cli, dump, call):
    dump({"model": call}, "bad.pt")
    assert cli("info", "--latency", "false", "--weights", "bad.pt").refused("bad.pt")
    assert not list(Path().glob("written*"))


@pytest.mark.parametrize("where", ["layers", "yaml"])
def test_an_endless_structure_is_refused(cli, where):
    model = their_model(small_yaml())
    if where == "layers":
        model.model[0]._modules["again"] = model.model
    else:
        model.yaml["head"].append(model.yaml["head"])
    torch.save({"model": model}, "theirs.pt")
    assert cli("info", "--latency", "false", "--weights", "theirs.pt").refused("limit")


@pytest.mark.parametrize(("width", "depth"), [(1, 100), (10, 20)])
def test_a_tuple_that_could_not_be_hashed_is_refused(cli, width, depth):
    nested = ()
    for _ in range(depth):
        nested = (nested,) * width
    torch.save({"model": nested}, "bad.pt")
    assert cli("info", "--latency", "false", "--weights", "bad.pt").refused("tuple", "limit")


def test_cut_off_and_foreign_files(cli):
    torch.save({"weight": torch.zeros(1000)}, "foreign.pt")
    assert cli("info", "--latency", "false", "--weights", "foreign.pt").refused("Ultralytics")
    for name in ("cut.pt", "cut.safetensors"):
        Path(name).write_bytes(Path("foreign.pt").read_bytes()[:2000])
        assert cli("info", "--latency", "false", "--weights", name).refused("cut off")
    with zipfile.ZipFile("foreign.pt", "a") as archive:
        archive.writestr("foreign/constants.pkl", b"")
    assert cli("info", "--latency", "false", "--weights", "foreign.pt").refused("TorchScript")
