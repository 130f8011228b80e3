import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import detector
from detector import UserError
from detector.config.settings import TrainSettings
from detector.model.head import logit_of_product
from detector.training.prepare import prepare
from detector.weights.loading import open_weights
from tests.support import SHARED, all_anchors_of, coco_figures, needs_shared, network
from tests.weights.plain_yolox import plain_yolox

SCALES = {"n": (0.33, 0.25), "t": (0.33, 0.375), "s": (0.33, 0.5), "m": (0.67, 0.75), "l": (1, 1)}


def assert_same_rows(rows, expected):
    torch.testing.assert_close(rows[..., :4], expected[..., :4], rtol=1e-3, atol=0.02)
    torch.testing.assert_close(rows[..., 4:], expected[..., 4:], rtol=0, atol=2e-4)


def opened(stored, name="theirs.pth"):
    torch.save(stored, name)
    return open_weights(name)


@pytest.fixture(scope="module")
def small():
    """Half as wide as Nano, with three classes."""
    torch.manual_seed(0)
    return plain_yolox(width=0.125, classes=3)


@pytest.mark.parametrize(
    ("depth", "width", "separable", "scale"),
    [(0.33, 0.25, True, "n"), (0.33, 0.375, False, "t"), (1, 0.125, False, "n")],
)
def test_a_file_gives_the_outputs_of_a_plain_yolox(depth, width, separable, scale):
    state, images, expected = plain_yolox(depth, width, separable)
    checkpoint = opened({"model": state})
    assert checkpoint.architecture.scale == scale
    assert checkpoint.classes[11] == (13, "stop sign")
    assert_same_rows(all_anchors_of(checkpoint.model(), images), expected)


@pytest.mark.parametrize(("scale", "millions"), [("n", 0.91), ("t", 5.06), ("s", 8.97), ("m", 25.33), ("l", 54.21)])
def test_each_scale_has_the_published_number_of_weights(scale, millions):
    with torch.device("meta"):
        model = network("yolox", scale=scale, classes=80)
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6, 2) == millions


@pytest.mark.parametrize("scale", SCALES)
def test_an_independent_implementation_gives_the_same_outputs_here_and_from_onnx(scale):
    models = pytest.importorskip("yolox.models", reason="pixeltable-yolox is absent; docs/pretrained.md installs it")
    depth, width = SCALES[scale]
    backbone = models.YoloPafpn(depth, width, depthwise=scale == "n")
    theirs = models.YoloxModule(backbone, models.YoloxHead(80, width, depthwise=scale == "n"))
    state, images, _ = plain_yolox(depth, width, separable=scale == "n")
    theirs.load_state_dict(state)
    for layer in theirs.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.eps = 1e-3  # as its configs set it
    with torch.no_grad():
        centres, sizes, objectness, scores = theirs.eval()(255 * images.flip(1)).split([2, 2, 1, 80], dim=2)
    expected = torch.cat([centres - sizes / 2, centres + sizes / 2, objectness * scores], dim=2)

    assert_same_rows(all_anchors_of(opened({"model": theirs.state_dict()}).model(), images), expected)
    file = detector.export(weights="theirs.pth", imgsz=images.shape[2:], raw=True).file
    (rows,) = onnxruntime.InferenceSession(file).run(None, {"images": images[:1].numpy()})
    assert_same_rows(torch.from_numpy(rows), expected[:1])


@needs_shared
def test_nano_scores_as_in_an_independent_implementation():
    data = SHARED / "coco-slice"
    detector.validate(weights=SHARED / "yolox/yolox_nano.pth", data=data, save_predictions="results.json", device="cpu")
    figures, _ = coco_figures(data / "annotations/instances_val2017.json", "results.json")
    assert 100 * figures[0] == pytest.approx(31.2, abs=1.5)


def test_a_fine_tune_as_its_trainer_saves_it(small, monkeypatch):
    state, images, expected = small
    wrapped = {f"module.{name}": tensor for name, tensor in state.items()} | {"module.head.total_ops": torch.ones(1)}
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=np.float64(0.01)).state_dict()
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save({"model": wrapped, "optimizer": optimizer, "best_ap": np.float64(0.4), "curr_ap": None}, "best.pt")
    with zipfile.ZipFile("best.pt") as archive:
        assert b"cuda:0" in archive.read("best/data.pkl")
    checkpoint = open_weights("best.pt")
    assert [category.name for category in checkpoint.classes] == ["class_0", "class_1", "class_2"]
    assert_same_rows(all_anchors_of(checkpoint.model(), images), expected)


def test_the_lengths_of_kernels_leave_no_trace(small):
    state, _, _ = small
    layer = "backbone.C3_p4.conv1"
    variance = state[f"{layer}.bn.running_var"]
    rescaled = state | {
        f"{layer}.conv.weight": 10 * state[f"{layer}.conv.weight"],
        f"{layer}.bn.running_mean": 10 * state[f"{layer}.bn.running_mean"],
        f"{layer}.bn.running_var": 100 * variance,
        f"{layer}.bn.weight": state[f"{layer}.bn.weight"] * ((variance + 1e-5) / (variance + 1e-3)).sqrt(),
    }
    torch.testing.assert_close(opened(rescaled).tensors, opened(state).tensors)


def test_an_unused_channel_stays_finite(small):
    state, _, _ = small
    layer = "backbone.C3_p4.conv1"
    dead = {name: 0 * state[name] for name in (f"{layer}.conv.weight", f"{layer}.bn.running_var")}
    assert not opened(state | dead).tensors["nodes.mid4.block.enter.conv.weight"].any()


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_no_code_in_a_file_runs(small):
    assert len(opened({"model": small[0], "extra": Touches()}).classes) == 3
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"backbone.cbam.weight": torch.zeros(3)}, "differs from YOLOX in backbone.cbam.weight"),
        ({"head.obj_preds.1.bias": None}, "stem or head cannot be read"),
        ({"head.cls_preds.0.bias": torch.zeros(1).expand(10**12)}, "stem or head cannot be read"),
        ({"backbone.C3_n4.conv3.bn.bias": torch.full((128,), torch.nan)}, "NaN"),
    ],
)
def test_a_changed_or_damaged_file_is_refused(small, change, words):
    with pytest.raises(UserError, match=words):
        opened({"model": small[0] | change})


@pytest.mark.parametrize("model", ["pretrained", "pretrained-nms-free"])
def test_our_attention_starts_as_the_identity(small, few, model):
    state, images, expected = small
    torch.save(state, "theirs.pth")
    Path("narrow.yaml").write_text(f"base: {model}\nscales: {{n: {{width: 0.125}}}}")
    started = prepare(TrainSettings(data=few, model="narrow.yaml", weights="theirs.pth")).model.eval()
    assert started.architecture.gated == ["p3", "p4", "p5", "out5"]
    assert_same_rows(all_anchors_of(started, images), expected)
    for branch in started(images):
        torch.testing.assert_close(branch.logits.sigmoid(), expected[..., 4:], rtol=0, atol=2e-4)


def test_a_one2one_branch_trains_its_class_towers_alone():
    model = network("pretrained-nms-free")
    model(torch.rand(2, 3, 64, 64))[1].logits.sum().backward()
    reached = [name for name, weight in model.named_parameters() if weight.grad is not None]
    assert reached and all(name.startswith("head.one2one.classes.") for name in reached)
    model.head.share_boxes()
    features = model.eval().features(torch.rand(1, 3, 64, 64))
    torch.testing.assert_close(model.head.one2one(features)[:3], model.head.one2many(features)[:3])


def test_the_logit_of_a_product_keeps_its_precision():
    first, second = 60 * torch.rand(2, 1000) - 30
    product = first.double().sigmoid() * second.double().sigmoid()
    torch.testing.assert_close(logit_of_product(first, second), product.logit().float(), rtol=1e-4, atol=1e-4)
