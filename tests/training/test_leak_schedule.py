from pathlib import Path

import onnx
import pytest
import torch
from torch._dynamo.testing import CompileCounter

import detector
from detector.config.recipe import Hyperparameters, fit_recipe
from detector.training.leak_schedule import LeakSchedule
from detector.training.step import Step
from detector.weights.checkpoint import load_checkpoint
from tests.support import MINI, QUICK, interrupt, network


@pytest.fixture
def relu():
    Path("relu.yaml").write_text(f"base: {MINI}\nactivation: relu")
    return "relu.yaml"


def slope_of(model):
    """What the first activation makes of -1, negated."""
    first = next(layer.activation for layer in model.modules() if hasattr(layer, "activation"))
    return -first(-torch.ones(())).item()


def slopes_in_training(monkeypatch, **settings):
    slopes, losses = [], Step.losses
    with monkeypatch.context() as patch:
        patch.setattr(Step, "losses", lambda step, batch: slopes.append(slope_of(step.model)) or losses(step, batch))
        return detector.train(**QUICK | settings), slopes


def test_the_slope_falls_straight_to_zero_from_scratch_and_is_zero_from_weights(few, relu, monkeypatch):
    run, slopes = slopes_in_training(monkeypatch, data=few, model=relu, epochs=5)
    done = torch.arange(1, len(slopes) + 1) / len(slopes)
    assert slopes == pytest.approx((0.4 - 0.4 * done / 0.7).clamp(min=0).tolist(), abs=1e-6)
    assert slope_of(load_checkpoint(run.last).model()) == 0
    assert set(slopes_in_training(monkeypatch, data=few, model=relu, weights=run.last)[1]) == {0}


def test_a_broken_run_has_weights_with_their_slope_and_resumes_to_the_same_end(few, relu, monkeypatch):
    settings = QUICK | {"data": few, "model": relu, "epochs": 5}
    whole, slopes = slopes_in_training(monkeypatch, **settings)
    first_epoch = len(slopes) // 5
    interrupt(monkeypatch, first_epoch + 1)
    with pytest.raises(KeyboardInterrupt):
        detector.train(out="broken", **settings)
    early = Path("broken/last.safetensors")
    assert slope_of(load_checkpoint(early).model()) == pytest.approx(slopes[first_epoch - 1]) != 0
    operators = {node.op_type for node in onnx.load(detector.export(weights=early).file).graph.node}
    assert "LeakyRelu" in operators and "Relu" not in operators
    assert detector.train(out="broken", resume=True).last.read_bytes() == whole.last.read_bytes()


def test_a_new_slope_needs_no_new_compilation(relu):
    recipe = fit_recipe(Hyperparameters(epochs=10), 100, 64, 32, 1).model_copy(update={"first_leak": 0.4})
    model, counter, images = network(relu), CompileCounter(), torch.rand(2, 3, 32, 32)
    schedule, layer = LeakSchedule(model, network(relu), recipe, torch.device("cpu")), model.nodes["stem"].block
    compiled = torch.compile(layer, backend=counter, dynamic=False)
    for step in (0, 20, 40):
        schedule.begin_step(step)
        torch.testing.assert_close(compiled(images), layer(images))
    assert counter.frame_count == 1
