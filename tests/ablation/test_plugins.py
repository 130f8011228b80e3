"""Every run of a study equals the same run made alone, wherever a user's code keeps its state."""

import sys
import threading
from pathlib import Path

import pytest
import torch

import detector
from detector.loss.iou import BOX_LOSSES
from detector.runtime.plugins import load_plugins
from detector.stored.checkpoint import load_checkpoint
from tests.support import MINI, flags, interrupt, study

PLUGIN = """
import torch
import detector
import next_door
import far_away

calls = 0

def distance(predicted, target):
    return (predicted - target).abs().mean(1) / 16

@detector.register_box_loss("mine_module")
class RunningMean(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.ones(()))

    def forward(self, predicted, target):
        losses = distance(predicted, target)
        self.mean.lerp_(losses.detach().mean(), 0.5)
        return losses / self.mean.clone()

@detector.register_box_loss("mine_globals")
def counting(predicted, target):
    global calls
    calls += 1
    next_door.calls.append(1)
    far_away.calls.append(1)
    return distance(predicted, target) * (calls + len(next_door.calls) + len(far_away.calls))

@detector.register_block("mine")
class Counted(torch.nn.Module):
    built = 0

    def __init__(self, site):
        super().__init__()
        Counted.built += 1
        self.gain = 1 + Counted.built / 10

    def forward(self, x):
        return x * self.gain

@detector.register_attention("mine")
class Broken(detector.Attention):
    def __init__(self, site):
        super().__init__()

    def forward(self, x, source):
        if self.training:
            raise ValueError("broken <i>layer</i>")
        return x
"""


def same_weights(first, second):
    first, second = (load_checkpoint(Path(run, "last.safetensors")).tensors for run in (first, second))
    return all(torch.equal(first[name], second[name]) for name in first)


def register_in_this_program():
    calls = []

    class Gain(detector.Attention):
        def __init__(self, site):
            super().__init__()

        def forward(self, x, source):
            calls.append(1)
            return x * (1 + len(calls) / 100)

    detector.register_attention("mine_here")(Gain)


def test_a_stateful_plugin_gives_the_same_weights_in_a_study_alone_and_resumed(cli, quick, no_extras, monkeypatch):
    Path("library").mkdir()
    Path("library/far_away.py").write_text("calls = []")
    monkeypatch.syspath_prepend("library")
    Path("next_door.py").write_text("calls = []")
    Path("mine.py").write_text(PLUGIN)
    Path("counted.yaml").write_text(f"base: {MINI}\nnodes: {{counted: {{type: mine, after: p3}}}}")
    scattered = {"model": "counted.yaml", "attention": {"p4": "mine_here"}}
    study(
        module={"settings": {"box_loss": "mine_module"}},
        scattered=scattered | {"settings": {"box_loss": "mine_globals"}},
        broken={"attention": {"p3": "mine"}},
    )
    register_in_this_program()
    quick |= {"epochs": 2, "plugin": "mine.py"}
    done = cli("ablate", *flags(study="study.yaml", **quick))
    assert done.status == 1 and "Epoch 2/2" in done.err and "Traceback" not in done.err
    assert "broken: seed 0 failed. ValueError: broken <i>layer</i>" in done.out
    assert "mine.py" in next(Path("out/runs").glob("broken-*/seed0.log")).read_text()

    def alone(out, **changes):
        sys.modules.pop("far_away")
        register_in_this_program()
        settings = {key: value for key, value in quick.items() if key != "seeds"}
        return detector.train(**settings | {"out": out, "val_every": 1, "export": False} | changes).out

    (in_study,) = Path("out/runs").glob("scattered-*/seed0")
    assert same_weights(in_study, alone("scattered", box_loss="mine_globals", **scattered))
    (in_study,) = Path("out/runs").glob("module-*/seed0")
    assert same_weights(in_study, alone("module", box_loss="mine_module"))
    interrupt(monkeypatch, at=3)
    with pytest.raises(KeyboardInterrupt):
        alone("resumed", box_loss="mine_module")
    assert same_weights(in_study, detector.train(out="resumed", resume=True, plugin="mine.py").out)


def test_a_part_that_cannot_be_copied_is_refused_only_where_it_is_used(quick, no_extras):
    lock = threading.Lock()
    detector.register_box_loss("mine")(lambda predicted, target: lock and (predicted - target).abs().mean(1))
    with pytest.raises(detector.UserError, match=r"own copy of the box loss 'mine'.*`plugin`"):
        detector.ablate(study=study(base={}, other={"settings": {"box_loss": "mine"}}), **quick)
    assert not detector.ablate(study=study(base={}, other={}), **quick).failures


@pytest.mark.parametrize(("register", "name"), [("register_attention", "simam"), ("register_block", "dysample")])
def test_a_built_in_name_is_refused_with_what_to_do(register, name):
    Path("mine.py").write_text(f"import detector\n@detector.{register}('{name}')\nclass Mine(detector.Attention): ...")
    with pytest.raises(detector.UserError, match=f"'{name}' is taken by a built-in.*such as 'my_{name}'"):
        load_plugins(["mine.py"])


def test_two_parts_cannot_share_a_name(monkeypatch):
    monkeypatch.setitem(BOX_LOSSES, "mine", same_weights)
    with pytest.raises(detector.UserError, match="already registered, as same_weights"):
        detector.register_box_loss("mine")(register_in_this_program)
