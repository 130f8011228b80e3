"""The recipe for a start that has learnt on a large data set."""

import copy
import json
from pathlib import Path

import pytest
import torch

import detector
from detector.ablation.plan import used_settings
from detector.cli import main
from detector.config.settings import TrainSettings
from detector.model.layers import Conv
from detector.stored.checkpoint import load_checkpoint
from detector.stored.runs import RunFolder
from detector.training.prepare import prepare
from detector.weights.loading import open_weights
from tests.support import MINI, SHARED, interrupt, needs_shared, network, planned, save, study
from tests.weights.plain_yolox import plain_yolox

HELD = {"hold_stride": 4, "hold_statistics": True, "hold_head_statistics": True, "whiten": True}
FREE = {"hold_stride": 0, "hold_statistics": False, "hold_head_statistics": False, "whiten": False}
FINE_TUNING = {"loaded_lr": 0.35, "class_gain": 1, "tal_topk": 14, "target_power": 1.5, "zoom": 0.1} | HELD
USUAL = {"loaded_lr": 0.3, "class_gain": 2, "tal_topk": 10, "target_power": 1, "zoom": 0.5} | FREE
NOTHING_HELD = FINE_TUNING | FREE


@pytest.fixture
def start(few):
    state, _, _ = plain_yolox(width=0.125, classes=3)
    torch.save(state, "start.pth")
    return {"data": few, "weights": "start.pth", "imgsz": 64, "epochs": 2, "batch": 4, "device": "cpu"}


def recipe_of(setup):
    return {key: used_settings(setup)[key] for key in USUAL}


def with_dysample(weights):
    assert main(["convert", "--model", weights, "--out", "start.yaml"]) == 0
    Path("changed.yaml").write_text(json.dumps({"base": "start.yaml", "nodes": {"p5_up": {"type": "dysample"}}}))
    return "changed.yaml"


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 8)])
def test_held_statistics_give_the_outputs_and_gradients_of_plain_layers(stride, groups, bf16):
    layer = Conv(8, 8, 3, stride, groups=groups)
    for tensor in (layer.norm.running_mean, layer.norm.running_var, layer.norm.weight, layer.norm.bias):
        torch.nn.init.uniform_(tensor, 0.5, 2)
    plain = copy.deepcopy(layer).eval()
    layer.frozen_statistics = True
    images = torch.randn(2, 8, 8, 8)

    def results(module, dtype):
        x = images.to(dtype, copy=True).requires_grad_()
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            output = module(x).float()
        return [output, *torch.autograd.grad(output.square().mean(), [x, *module.parameters()])]

    found = results(layer, torch.bfloat16 if bf16 else torch.float32)
    for tensor, expected in zip(found, results(plain, torch.float32), strict=True):
        assert (tensor - expected).norm() < (0.02 if bf16 else 1e-5) * expected.norm()


def test_the_first_layers_and_the_statistics_stay_and_a_resumed_run_ends_alike(start, monkeypatch):
    start |= {"attention": {"p3": "se"}, "val_every": 0}
    before = open_weights("start.pth").tensors
    detector.train(**start, out="whole")
    after = load_checkpoint(Path("whole/last.safetensors")).tensors
    moved = {name for name in before if not torch.allclose(before[name], after[name], rtol=1e-5, atol=1e-7)}
    assert not any(name.startswith(("nodes.stem.", "nodes.p2.")) for name in moved)
    assert any(name.startswith("nodes.p3.") and name.endswith("norm.weight") for name in moved)
    assert not any("running" in name for name in moved)

    interrupt(monkeypatch, at=4)
    with pytest.raises(KeyboardInterrupt):
        detector.train(**start, out="broken")
    detector.train(out="broken", resume=True)
    resumed = load_checkpoint(Path("broken/last.safetensors")).tensors
    assert all(torch.equal(after[name], resumed[name]) for name in after)

    descendant = prepare(TrainSettings(**start | {"weights": "whole/last.safetensors"}))
    assert recipe_of(descendant) == FINE_TUNING


def test_the_heads_statistics_can_follow_the_data(start):
    before = open_weights("start.pth").tensors
    after = load_checkpoint(detector.train(**start, hold_head_statistics=False, val_every=0).last).tensors
    moved = {name for name in before if not torch.allclose(before[name], after[name], rtol=1e-5, atol=1e-7)}
    assert {name.split(".")[0] for name in moved if "running" in name} == {"head"}


def test_a_run_whitens_its_pretrained_pointwise_and_depthwise_layers_alone(start):
    run = detector.train(**start, attention={"p5": "psa"}, val_every=0)
    state = RunFolder(run.out).read_progress().tensors
    factors = {name.removeprefix("whitening/"): state[name] for name in state if name.startswith("whitening/")}
    before = open_weights("start.pth").tensors
    thin = {name for name in before if name.endswith("conv.weight") and 1 in before[name].shape[1:]}
    assert factors.keys() == {name for name in thin if not name.startswith(("nodes.p2.", "nodes.down2."))}
    assert not any(torch.allclose(factor, torch.eye(len(factor))) for factor in factors.values())


@pytest.mark.parametrize(("epochs", "fraction"), [(4, 0.03), (20, 0.1), (100, 0.15)])
def test_the_ema_spans_more_of_a_longer_fine_tune(start, epochs, fraction):
    recipe = prepare(TrainSettings(**start | {"epochs": epochs})).record.recipe
    assert recipe.ema_steps == pytest.approx(max(fraction * recipe.steps, 1))


def test_the_recipe_follows_the_start_and_a_flag_wins(start):
    def recipe(**changes):
        return recipe_of(prepare(TrainSettings(**start | changes)))

    assert recipe() == FINE_TUNING
    assert recipe(epochs=15) == FINE_TUNING | {"zoom": 0.25}
    assert recipe(epochs=60) == FINE_TUNING | {"zoom": 0.5, "loaded_lr": 0.5}
    assert recipe(**USUAL) == USUAL
    assert recipe(weights=str(save(network(MINI), Path("own.safetensors")))) == USUAL
    assert recipe(model=with_dysample("start.pth")) == NOTHING_HELD


def test_a_variant_with_new_layers_and_its_baseline_get_one_recipe(start):
    study(base={}, changed={"model": with_dysample("start.pth")})
    assert [recipe_of(variant.setup) for variant in planned(**start).values()] == [NOTHING_HELD] * 2


@needs_shared
def test_a_short_run_from_the_coco_weights_keeps_its_map():
    """The margin is for other processors, whose rounding acts as another seed does."""
    given = {"model": "pretrained", "weights": SHARED / "yolox/yolox_nano.pth", "imgsz": 192, "epochs": 2}
    run = detector.train(data=SHARED / "bccd", **given, val_every=2, export=False, device="cpu")
    assert 100 * run.scores.ap == pytest.approx(51.8, abs=4)
