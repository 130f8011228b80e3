import json
import sys
from pathlib import Path

import pytest
import torch

import detector
from detector.config.card import ModelCard
from detector.config.settings import TrainSettings
from detector.ops.categories import Category
from detector.stored.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from detector.training.prepare import prepare
from detector.weights.transfer import report, transfer
from tests.support import ANNOTATIONS, QUICK, TINY, all_anchors_of, edit_json, liven, network, planned

TUNE = {key: value for key, value in QUICK.items() if key != "model"}


@pytest.mark.parametrize(("kind", "at"), [("se", "after"), ("c2psa", "after"), ("simam", "after"), ("cross", "inner")])
def test_added_attention_starts_as_the_identity_and_then_learns(learnt, few, kind, at):
    settings = TUNE | {"data": few, "weights": learnt.weights, "attention": {"out4": {"type": kind, "at": at}}}
    images = torch.rand(2, 3, 64, 96)
    before = all_anchors_of(load_checkpoint(learnt.weights).model(), images)
    torch.testing.assert_close(
        all_anchors_of(prepare(TrainSettings(**settings)).model.eval(), images), before, rtol=0, atol=1e-4
    )
    trained = load_checkpoint(detector.train(**settings | {"epochs": 1}).last)
    assert trained.architecture.gated == ["out4"]
    model = trained.model()
    with_it = all_anchors_of(model, images)
    model.nodes["out4"].slots[0].gate.data.zero_()
    assert (all_anchors_of(model, images) - with_it).abs().max() > 1e-4


def test_classes_keep_their_rows_by_name(learnt, data):
    names = ["triangle", "blob", "circle"]
    for split in ("train", "valid"):
        edit_json(
            data / split / ANNOTATIONS,
            lambda coco: [c.update(name=n) for c, n in zip(coco["categories"], names, strict=True)],
        )
    new = prepare(TrainSettings(data=data, weights=learnt.weights)).model.state_dict()
    old = load_checkpoint(learnt.weights).tensors
    for name in ("head.one2one.classes.0.4.weight", "head.one2many.classes.2.4.bias"):
        assert torch.equal(new[name][[0, 2]], old[name][[2, 0]])
        assert not torch.equal(new[name][1], old[name][1])


def test_the_report_and_a_poor_match(learnt, few, caplog):
    caplog.set_level("INFO", "detector")
    prepare(TrainSettings(data=few, weights=learnt.weights, attention=["p3=none", "out3=eca"]))
    assert "New: attention on out3. Left out: attention on p3." in caplog.text
    assert "poor match" not in caplog.text
    prepare(TrainSettings(data=few, weights=learnt.weights, model="default"))
    assert "poor match" in caplog.text


def test_frozen_nodes_end_as_they_began(learnt, few):
    run = detector.train(data=few, weights=learnt.weights, freeze=["backbone", "out3"], attention=["p2=eca"], **TUNE)
    old, new = load_checkpoint(learnt.weights).tensors, load_checkpoint(run.last).tensors
    moving = ("head.", "nodes.mid4.", "nodes.out3_down.", "nodes.out4", "nodes.out5.")
    for name in old:
        if not name.startswith(moving):
            assert torch.equal(old[name], new[name]), name
        elif name.endswith("running_mean"):
            assert not torch.equal(old[name], new[name]), name
    assert new["nodes.p2.attention.0.gate"].any()


def test_loaded_lr_scales_the_steps_of_loaded_layers_alone(learnt, few):
    settings = TUNE | {"data": few, "weights": learnt.weights, "attention": ["p2=eca"], "epochs": 1, "batch": 12}
    full, quarter = (load_checkpoint(detector.train(loaded_lr=share, **settings).last).tensors for share in (1, 0.25))
    loaded, new = "nodes.p3.block.leave.conv.weight", "nodes.p2.attention.0.gate"
    start = load_checkpoint(learnt.weights).tensors[loaded]
    assert (quarter[loaded] - start).norm() / (full[loaded] - start).norm() == pytest.approx(0.25, rel=0.01)
    assert full[new].any() and torch.equal(full[new], quarter[new])


@pytest.mark.parametrize(
    ("pretrained", "progressive", "first"), [(False, None, 192), (True, None, 320), (True, True, 192)]
)
def test_fine_tuning_starts_at_the_full_size(learnt, few, pretrained, progressive, first):
    start = {"weights": learnt.weights} if pretrained else {"model": TINY}
    setup = prepare(TrainSettings(data=few, imgsz=320, epochs=10, progressive=progressive, **start))
    assert setup.record.recipe.imgsz_schedule[0] == first
    assert setup.record.settings["progressive"] is (first < 320)


def test_a_study_of_starts_gives_all_the_same_sizes(learnt, few):
    variants = {"scratch": {}, "pretrained": {"settings": {"weights": str(learnt.weights)}}}
    Path("study.yaml").write_text(json.dumps({"variants": variants}))
    plans = planned(data=few, model=TINY, imgsz=320, epochs=3).values()
    assert [plan.setup.record.recipe.imgsz_schedule for plan in plans] == [[320] * 3] * 2


def test_freeze_mistakes(cli, learnt, few):
    assert cli("train", "--data", few, "--weights", learnt.weights, "--freeze", "p33").refused("Did you mean 'p3'")
    assert cli("train", "--data", few, "--model", TINY, "--freeze", "p3").refused("--weights")


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the download, and lists each one that is asked for."""
    import timm

    create, asked = timm.create_model, []

    def create_model(name, pretrained=False, **options):
        asked.extend([name] * pretrained)
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", create_model)
    return asked


def test_a_timm_backbone_trains_exports_and_loads_with_no_download(hub, few):
    # An export's time follows the number of layers, so this is timm's smallest ResNet, with no neck.
    model = {
        "backbone": {"timm": "test_resnet.r160_in1k", "pretrained": True},
        "nodes": {"p3": {"type": "backbone", "stride": 8}},
        "attention": {"p3": {"type": "se"}},
        "head": {"from": ["p3"], "class_tower": "dense", "one2one": False},
    }
    Path("small.yaml").write_text(json.dumps(model))
    run = detector.train(data=few, **QUICK | {"model": "small.yaml", "epochs": 1, "freeze": "p3"})
    assert detector.export(weights=run.last, raw=True).error.logit < 1e-3
    checkpoint = load_checkpoint(run.last)
    assert hub == ["test_resnet.r160_in1k"]
    assert checkpoint.architecture.gated == ["p3"]


def test_the_shipped_timm_model_normalises_its_input_and_gates_its_attention(hub, few):
    model = prepare(TrainSettings(data=few, model="resnet18", freeze="backbone")).model.eval()
    assert hub == ["resnet18.a1_in1k"]
    assert model.architecture.gated == ["p3", "p4", "p5"]
    assert not any(weight.requires_grad for weight in model.backbone.parameters())
    images = torch.rand(1, 3, 64, 64)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    torch.testing.assert_close(model.backbone(images)[8], model.backbone.model((images - mean) / std)[1])


def test_timm_mistakes(cli, few, monkeypatch):
    import timm.models._builder

    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(timm.models._builder, "load_pretrained", offline)
    assert cli("train", "--data", few, "--model", "resnet18").refused("could not be downloaded", "pretrained: false")
    Path("typo.yaml").write_text("base: resnet18\nbackbone: {timm: resnet188}")
    assert cli("info", "--latency", "false", "--model", "typo.yaml").refused("resnet18")
    monkeypatch.setitem(sys.modules, "timm", None)
    assert cli("info", "--latency", "false", "--model", "resnet18").refused("`timm` extra", "pip install")


def test_three_of_80_classes_score_as_they_did(few):
    names = [f"class {number}" for number in range(80)]
    names[70], names[5], names[33] = "circle", "square", "triangle"
    model, images = liven(network(classes=80)), torch.rand(2, 3, 64, 64)
    classes = [Category(*pair) for pair in enumerate(names)]
    save_checkpoint(
        Path("w.safetensors"),
        Checkpoint(model.architecture, ModelCard(classes=classes, imgsz=(64, 64)), model.state_dict()),
    )
    narrowed = prepare(TrainSettings(data=few, weights="w.safetensors")).model.eval()
    torch.testing.assert_close(
        all_anchors_of(narrowed, images), all_anchors_of(model, images)[..., [0, 1, 2, 3, 74, 9, 37]]
    )


def test_a_new_level_leaves_the_others_their_towers(learnt, few):
    nodes = (
        "{out3_up: {type: upsample, after: out3}, out2: {type: c3k2, from: [out3_up, p2], channels: 64, after: out3_up}"
    )
    Path("p2.yaml").write_text(
        f"base: {TINY}\nnodes: {nodes}, out3_down: {{from: out3}}}}\nhead: {{from: [out2, out3, out4, out5]}}"
    )
    model = prepare(TrainSettings(data=few, weights=learnt.weights, model="p2.yaml")).model
    images = torch.rand(1, 3, 64, 64)
    expected = all_anchors_of(load_checkpoint(learnt.weights).model(), images)
    torch.testing.assert_close(all_anchors_of(model.eval(), images)[:, 16 * 16 :], expected)


@pytest.mark.parametrize(
    ("attention", "gated"),
    [
        ({"p3": {"type": "se", "reduction": 16, "at": "after"}}, []),
        ({"p5": {"type": "c2psa", "repeats": 2, "heads": 1, "dropout": 0.1}}, []),
        ({"p5": {"type": "c2psa", "repeats": 2, "heads": 2}}, ["p5"]),
    ],
)
def test_attention_is_compared_by_its_resolved_settings(learnt, few, attention, gated):
    assert (
        prepare(TrainSettings(data=few, weights=learnt.weights, attention=attention)).model.architecture.gated == gated
    )


def test_any_timm_backbone_is_narrowed_and_keeps_sppf(cli):
    nodes = {
        node["name"]: node
        for node in cli("info", "--latency", "false", "--model", "timm/resnet50", "--imgsz", 64, "--json").json["nodes"]
    }
    assert (nodes["down5"]["channels"], nodes["p5"]["type"], nodes["p5"]["channels"]) == (2048, "sppf", 256)
    assert cli("info", "--latency", "false", "--model", "timm/maxvit_pico_rw_256").refused("one input size")


def test_dropped_classes_are_named(learnt, caplog):
    caplog.set_level("INFO", "detector")
    start = load_checkpoint(learnt.weights)
    classes = [Category(1, "square")]
    report(transfer(network(classes=1), classes, start), start, classes, "the weights")
    assert "Left out: the classes circle, triangle, which the new weights will not detect." in caplog.text


def test_weights_given_as_the_model_are_taken_as_weights(learnt, few):
    setup = prepare(TrainSettings(data=few, model=learnt.weights))
    torch.testing.assert_close(setup.model.state_dict(), load_checkpoint(learnt.weights).tensors)
