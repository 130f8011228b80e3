"""Helpers that several test files share."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from detector.config.card import ModelCard
from detector.config.settings import TrainSettings
from detector.model.builder import build
from detector.model.spec import Architecture, change_attention, read_spec
from detector.ops.categories import Category
from detector.stored.checkpoint import Checkpoint, save_checkpoint
from detector.training.network import Loaded
from detector.training.planning.outcome import make_recipe
from detector.training.planning.planner import Planner
from detector.training.step import Step

ROOT = Path(__file__).parent.parent
TINY = ROOT / "tests" / "tiny.yaml"
MINI = ROOT / "tests" / "mini.yaml"
SHARED = Path(os.environ.get("DETECTOR_DATA", ROOT.parent / "shared" / "data")).absolute()
ANNOTATIONS = "_annotations.coco.json"
CLASSES = [Category(1, "circle"), Category(2, "square"), Category(3, "triangle")]
NMS_FREE = {"nms": False, "iou": 0.7, "voters": 0}
PADDED = {"rect": False, "reduce_jpeg": False, **NMS_FREE}
QUICK = {"model": TINY, "imgsz": 64, "epochs": 2, "batch": 4, "val_every": 0, "device": "cpu"}

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="DETECTOR_DATA names no folder of the real data sets")


def network(model=TINY, attention=None, scale="n", classes=3, seed=0):
    spec = change_attention(read_spec(model), attention or {}, "test")
    return build(Architecture(spec=spec, scale=scale), classes, seed)


def liven(model, size=64):
    """Give a fresh network real BatchNorm statistics. Without them its signal dies out, and any comparison passes."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.requires_grad and (weight.ndim == 1 or "offsets" in name or "scores" in name):
                weight += 0.1 * torch.randn(weight.shape, generator=generator)
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
                layer.weight *= 0.5
                layer.bias += 0.5
        smooth = torch.nn.functional.interpolate(torch.rand(16, 3, 8, 8, generator=generator), size, mode="bilinear")
        model.train()(torch.cat([smooth, torch.rand(smooth.shape, generator=generator)]))
        for name, buffer in model.named_buffers():
            if name.endswith("running_var"):
                buffer += 0.01  # or a deep random network is chaotic, and magnifies rounding
    if hasattr(model, "head"):  # ours, and not Ultralytics'
        model.head.share_boxes()
    return model.eval()


def all_anchors_of(model, images):
    """A plain statement of decoding, on the unfolded network: [batch, anchors, 4 + classes]."""
    maps, rows = model.head.branch(nms=False)(model.features(images)), []
    for stride, distances, logits in zip(model.levels, maps, maps[len(model.levels) :], strict=False):
        y, x = torch.meshgrid(*(torch.arange(side) + 0.5 for side in logits.shape[2:]), indexing="ij")
        left, top, right, bottom = distances.unbind(1)
        boxes = stride * torch.stack([x - left, y - top, x + right, y + bottom], 1)
        rows.append(torch.cat([boxes, logits.sigmoid()], 1).flatten(2).mT)
    return torch.cat(rows, 1).detach()


def save(model, path, imgsz=64, **card):
    save_checkpoint(
        path,
        Checkpoint(
            model.architecture,
            ModelCard(classes=CLASSES, imgsz=(imgsz, imgsz), **card).with_options(**PADDED),
            model.state_dict(),
        ),
    )
    return path


def flags(**settings):
    return [str(part) for key, value in settings.items() for part in (f"--{key.replace('_', '-')}", value)]


def command(*arguments):
    return [sys.executable, "-m", "detector", *map(str, arguments)]


def run(arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def coco_figures(truth, results):
    """The twelve figures from pycocotools, and its precision table."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    coco = COCO(str(truth))
    coco.dataset.setdefault("info", {})
    evaluator = COCOeval(coco, coco.loadRes(str(results)), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return np.array(evaluator.stats), evaluator.eval["precision"]


def study(**variants):
    Path("study.yaml").write_text(json.dumps({"variants": variants}))
    return "study.yaml"


def planned(**settings):
    """A study's variants, with nothing trained."""
    from detector.ablation.data import lineage, open_study_data
    from detector.ablation.plan import plan, variant_settings
    from detector.ablation.study import read_study
    from detector.api import settle
    from detector.config.settings import AblateSettings

    given = settle(AblateSettings, {"study": "study.yaml", "out": "out", "seeds": 1, "device": "cpu"} | settings)
    study = read_study(given.study, given.model)
    data = open_study_data(given, lineage(variant_settings(study, given).values()))
    return plan(study, given, data, Path(given.out))


def write_video(path, frames, codec="ffv1", pix_fmt="bgr0"):
    """Losslessly, unless told otherwise. `frames` are RGB."""
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = pix_fmt
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode())
    return path


def interrupt(monkeypatch, at, error=KeyboardInterrupt):
    step = Step.__call__

    def stopping(self, batches, number):
        if number == at:
            monkeypatch.setattr(Step, "__call__", step)
            raise error
        step(self, batches, number)

    monkeypatch.setattr(Step, "__call__", stopping)


# Each rank records its own final state. With STOP set, both stop before that step.
# A thread of Gloo's that is left at the exit aborts the process now and then. Linux lists the threads.
RANK_SCRIPT = """
import os, pathlib, sys, torch
from detector.cli import main
from detector.config.settings import TrainSettings
from detector.training.network import Loaded
from detector.training.planning.outcome import make_recipe
from detector.training.planning.planner import Planner
from detector.training.step import Step
step, end_epoch = Step.__call__, Step.end_epoch
def stopping(self, batches, number):
    if str(number) == os.environ.get("STOP"):
        raise KeyboardInterrupt
    step(self, batches, number)
def recording(self):
    losses = end_epoch(self)
    torch.save({name: tensor.clone() for name, tensor in self.state().items()}, f"rank{os.environ['RANK']}.pt")
    return losses
Step.__call__, Step.end_epoch = stopping, recording
status = main(["train", *sys.argv[1:]])
threads = [file.read_text() for file in pathlib.Path("/proc/self/task").glob("*/comm")]
assert not any("gloo" in name for name in threads), threads
sys.exit(status not in (0, 130))
"""


def torchrun(*arguments):
    Path("script.py").write_text(RANK_SCRIPT)
    launch = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    return run([sys.executable, *launch.split(), "--local-addr", "127.0.0.1", "script.py", *arguments])


def recipe_for(images, imgsz, processes=1, **given):
    """The recipe of a run from scratch on that many images, which need not exist."""
    settings = TrainSettings(
        **{"imgsz": imgsz, "flip": 0.5, "hold_stride": 0, "hold_statistics": False, "whiten": False} | given
    )
    loaded = Loaded(SimpleNamespace(frames=1), tensors=set(), known_classes=[], fine_tuning=None, is_intact=False)
    stand_in = SimpleNamespace(
        settings=settings, decided={}, checkpoint=None, options={}, stride=32, has_one2one=True, loaded=loaded
    )
    world = SimpleNamespace(size=processes, device=torch.device("cpu"), gather=lambda value: [value])
    run = Planner(settings, [stand_in], world)
    run.samples = range(images)
    return make_recipe(run)
