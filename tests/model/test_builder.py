from pathlib import Path

import pytest
import torch

from detector.config.card import Postprocess
from detector.model.layers import Conv
from detector.model.spec import read_spec
from detector.postprocess.tensors import all_anchors, boxes_and_logits, detections
from tests.support import NMS_FREE, TINY, all_anchors_of, liven, network


def written(text):
    Path("model.yaml").write_text(text)
    return "model.yaml"


@pytest.mark.parametrize(
    ("scale", "count"), [("n", 2_572_280), ("s", 10_009_784), ("m", 21_896_248), ("l", 26_299_704), ("x", 58_993_368)]
)
def test_yolo26_has_ultralytics_parameter_count(scale, count):
    with torch.device("meta"):
        assert sum(weight.numel() for weight in network("yolo26", scale=scale, classes=80).parameters()) == count


def test_info_shows_the_default_attention(cli):
    assert (
        cli("info", "--latency", "false", "--model", "yolo26", "--imgsz", 64, "--json").json["parameters"] == 2_572_280
    )
    nodes = cli("info", "--latency", "false", "--json").json["nodes"]
    assert {n["name"]: (n["attention"], n["stride"], n["tokens"], n["pairs"]) for n in nodes if n["attention"]} == {
        "p3": ("se", 8, 6400, 0),
        "p4": ("se", 16, 1600, 0),
        "p5": ("c2psa", 32, 400, 160_000),
        "out5": ("psa", 32, 400, 160_000),
    }


def test_dense_attention_on_a_fine_map_warns_and_is_counted(cli):
    plain, dense = (
        cli("info", "--latency", "false", "--model", TINY, "--attention", f"p3={kind}", "--json")
        for kind in ("linear", "psa")
    )
    assert "Dense" not in plain.err and "linear replaces se on p3" in plain.err
    assert "6,400 tokens" in dense.err and "41 million" in dense.err
    assert dense.json["gflops"] - plain.json["gflops"] == pytest.approx(2 * 6400**2 * (16 + 32) / 1e9, rel=0.01)


def test_variants_share_names_and_first_weights():
    base, other = network().state_dict(), network(attention={"p3": None, "p4": "window", "out5": None}).state_dict()
    shared = base.keys() & other.keys()
    assert all(".attention." in name for name in base.keys() ^ other.keys())
    assert all(torch.equal(base[name], other[name]) for name in shared)
    reseeded = network(seed=1).state_dict()
    assert not any(torch.equal(base[name], reseeded[name]) for name in base if base[name].ndim == 4)


def test_a_bare_type_keeps_its_place_and_a_mapping_does_not():
    assert network(attention={"out5": "window"}).nodes["out5"].slots[0].attachment.unit == 0
    assert network(attention={"out5": {"type": "window"}}).nodes["out5"].slots[0].attachment.unit is None


def test_cross_reads_the_nearest_earlier_node_of_another_stride():
    model = network(attention={"p4": "cross", "out3": "cross", "out4": {"type": "cross", "from": "p2"}})
    assert [model.nodes[name].slots[0].attachment.source for name in ("p4", "out3", "out4")] == ["p3", "mid4", "p2"]


def test_nodes_merge_by_name():
    text = """base: default
nodes: {extra: {type: c3k, channels: 256, after: down2}, p3: {expansion: 1e-1, repeats: null}, stage5: null}
attention: {extra: {type: eca, at: inner}, p3: null}"""
    spec = read_spec(written(text))
    assert list(spec.nodes)[:4] == ["stem", "down2", "extra", "p2"] and "stage5" not in spec.nodes
    assert spec.nodes["p3"]["expansion"] == 0.1 and "repeats" not in spec.nodes["p3"]
    assert list(spec.attention) == ["extra", "p4", "p5", "out5"]
    assert network("model.yaml")(torch.rand(1, 3, 64, 64))[1].logits.shape == (1, 84, 3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("atention: {}", ["'atention'", "Did you mean 'attention'"]),
        ("attention: {p33: null}", ["'p33'", "Did you mean 'p3'"]),
        ("attention: {p3: {type: windw}}", ["Did you mean 'window'"]),
        ("attention: {p3: ca}", ["Did you mean 'coordinate'"]),
        ("attention: {p3: off}", ["'off'", "none"]),
        ("attention: {p3: false}", ["False", "null"]),
        ("attention: {p3: {type: se, reducton: 4}}", ["Did you mean 'reduction'"]),
        ("attention: {p3: {type: se, reduction: true}}", ["'reduction'"]),
        ("attention: {p3: {type: se, at: iner}}", ["Did you mean 'inner'"]),
        ("attention: {p3: {type: se, from: p2}}", ["'from'"]),
        ("attention: {p3: {type: cross, from: p5}}", ["earlier node 'p5'"]),
        ("attention: {p3: {type: window, window: 4}}", ["odd", "3 or 5"]),
        ("attention: {p5: {type: se, at: inner}}", ["no units"]),
        ("attention: {p5: {type: psa, heads: 7}}", ["7 heads", "256 channels", "heads: 8"]),
        ("attention: {p3: null, p3: {type: se}}", ["line 2", "'p3' appears twice"]),
        ("attention: {p3: [", ["not valid YAML", "line"]),
        ("nodes: {p33: {repeats: 1}}", ["Did you mean 'p3'", "after"]),
        ("nodes: {p3: {type: c3k3, channels: 8}}", ["unknown block 'c3k3'"]),
        ("nodes: {p3: {chanels: 8}}", ["Did you mean 'channels'"]),
        ("nodes: {p3: {unit: {z: c3k}}}", ["unknown scale 'z'"]),
        ("nodes: {p3: {from: down33}}", ["Did you mean 'down3'"]),
        ("nodes: {p3: {from: p4}}", ["cycle", "p3", "p4"]),
        ("nodes: {out3: {from: [mid4, p3]}}", ["stride 16", "stride 8"]),
        ("nodes: {extra: {type: conv, channels: 8, after: out5}}", ["'extra'", "no effect"]),
        ("head: {from: [out3, out4, out55]}", ["Did you mean 'out5'"]),
        ("head: {from: [out5, out4, out3]}", ["finest first"]),
    ],
)
def test_mistakes_are_named(cli, text, words):
    assert cli("info", "--latency", "false", "--model", written(f"base: default\n{text}")).refused("model.yaml", *words)


def test_a_cycle_of_bases(cli):
    assert cli("info", "--latency", "false", "--model", written("base: model.yaml")).refused("cycle")


def test_folding_changes_no_output():
    model, images = liven(network()), torch.rand(2, 3, 64, 96)
    deployed = model.deployed(nms=False)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in deployed.modules())
    folded = all_anchors(*boxes_and_logits(deployed(images), model.levels))
    torch.testing.assert_close(folded, all_anchors_of(model, images), rtol=1e-3, atol=1e-2)


def test_top_detections_are_the_best_of_all_pairs():
    boxes, logits = torch.rand(1, 4, 1000), torch.randn(1, 7, 1000)
    scores, pairs = logits[0].T.flatten().sigmoid().topk(300)
    expected = torch.column_stack([boxes[0].T[pairs // 7], scores, pairs % 7])
    torch.testing.assert_close(detections(boxes, logits, Postprocess(**NMS_FREE))[0], expected)


def test_only_the_one2many_class_loss_reaches_the_features():
    model = network()
    stem = model.nodes["stem"].block.layer.conv.weight
    one2many, one2one = model(torch.rand(2, 3, 64, 64))
    gradients = [
        torch.autograd.grad(branch.logits.sum(), stem, retain_graph=True, materialize_grads=True)[0]
        for branch in (one2many, one2one)
    ]
    assert gradients[0].any() and not gradients[1].any()


def test_most_inputs_of_a_new_activation_are_positive():
    """A normal variable with a mean of 0.5 and a deviation of 0.7 is positive 76% of the time."""
    images = torch.randn(8, 16, 32, 32)
    assert (Conv(16, 16, 3)(images) > 0).float().mean() == pytest.approx(0.76, abs=0.01)
    assert (Conv(16, 16, 3, activate=False)(images) > 0).float().mean() == pytest.approx(0.5, abs=0.01)


def test_edge_has_relu_alone_and_the_default_attention(cli):
    def attention(model):
        nodes = cli("info", "--latency", "false", "--model", model, "--imgsz", 64, "--json").json["nodes"]
        return [(node["attention"], node["stride"]) for node in nodes if node["attention"]]

    kinds = {type(layer) for layer in network("edge").modules()}
    assert torch.nn.ReLU in kinds and torch.nn.SiLU not in kinds
    assert attention("edge") == attention("default")
