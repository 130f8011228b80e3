"""A class gives no loss in an image whose source does not list it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from detector.config.recipe import Augmentation, Losses
from detector.config.settings import Hardware
from detector.data.records import Images, Objects, Split, texts
from detector.data.sampling.augment import Sampler
from detector.data.sampling.cache import ImageCache
from detector.data.sampling.clips import ClipSampler
from detector.data.sampling.loader import Request, make_batch
from detector.data.sampling.tiled import cut_split
from detector.loss.candidates import Targets
from detector.loss.criterion import Criterion
from detector.ops.anchors import Predictions
from detector.training.distributed import World
from detector.training.objective import Objective, Outputs
from detector.training.step import Step
from tests.support import CLASSES, MINI, network, recipe_for

COLOURS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255)], np.uint8)  # of each source's images
UNKNOWN = np.array([(False, True, False), (True, False, False), (False, False, False)])  # the last is backgrounds
TRUE_COLOURS = {"hue": 0, "saturation": 0, "brightness": 0}


def three_sources():
    """Each image has its source's colour all over, so a sample's pixels tell where each class is unknown."""
    sources = np.arange(6) % 3
    sizes = [(48, 96), (96, 64), (80, 80)] * 2
    files = [Path(f"{number}.png") for number in range(6)]
    for file, source, size in zip(files, sources, sizes, strict=True):
        Image.fromarray(np.tile(COLOURS[source], (*size, 1))).save(file)
    images = Images.of_files(files, sizes)
    images = replace(images, sources=sources, unknown=UNKNOWN[sources], videos=texts(list(map(str, sources))))
    labelled = np.flatnonzero(sources < 2)
    xywh = np.tile([8.0, 8, 30, 30], (4, 1))
    objects = Objects(labelled, xywh, sources[labelled], np.full(4, 900.0), np.zeros(4, bool), np.ones(4, bool))
    return Split("train", "made up", images, objects, CLASSES, source_names=["first", "second", "backgrounds"])


def sampled(split, seed, clips=False, **augmentation):
    sampler = Sampler(split, ImageCache(split.images, 64, 2**20), seed)
    request = Request(0, range(8), 64, Augmentation(**TRUE_COLOURS, **augmentation))
    return make_batch(ClipSampler(sampler, 2) if clips else sampler, request)


def has_loss(objective, batch):
    """[samples, anchors, classes] for the labels' losses, and [samples, anchors, 3]: the pixel at each anchor."""
    points = objective.criterion.anchors(batch.size, torch.device("cpu")).points.long()
    shape = len(batch.images), points.shape[1]
    branches = [Predictions(torch.ones(*shape, 4), torch.randn(*shape, 3, requires_grad=True)) for _ in range(2)]
    losses = objective.losses(Outputs(branches, branches), batch)
    sum(loss.value for name, loss in losses.items() if name != "kept").backward()
    many, one = (branch.logits.grad.ne(0).numpy() for branch in branches)
    assert (many == one).all()
    return many, batch.images[:, points[1], points[0]].numpy()


@pytest.mark.parametrize("kept", [(), (2,)])
@pytest.mark.parametrize("way", ["mosaic", "single", "tiles", "clips"])
def test_each_anchor_has_the_loss_of_the_image_under_it(way, kept):
    split = cut_split(three_sources(), 40) if way == "tiles" else three_sources()
    objective = Objective(network(MINI), recipe_for(6, 64), kept, split)
    turns = {"mosaic": 0.0} if way == "single" else {"mosaic": 0.8, "flipud": 0.5, "rotate90": 0.5}
    is_kept = np.isin(range(3), kept)
    for seed in range(3):
        batch = sampled(split, seed, clips=way == "clips", flip=0.5, **turns)
        found, pixels = has_loss(objective, batch)
        wanted = np.tile(~is_kept, (*pixels.shape[:2], 1))  # on the padding
        for source, colour in enumerate(COLOURS):
            wanted[(pixels == colour).all(2)] = ~(UNKNOWN[source] | (is_kept & (source < 2)))
        np.testing.assert_array_equal(found, wanted)


def test_the_loss_is_that_of_the_known_classes_alone():
    criterion = Criterion(Losses(), (8, 16, 32))
    predictions = Predictions(torch.rand(2, 84, 4) * 3, torch.randn(2, 84, 3))
    boxes = torch.tensor([[4.0, 4, 40, 44], [30, 20, 60, 50]])
    targets = Targets(boxes, torch.tensor([0, 1]), torch.tensor([0, 1]))
    unknown = torch.tensor([False, False, True]).expand(2, 84, 3)
    two_classes = predictions._replace(logits=predictions.logits[..., :2])
    torch.testing.assert_close(
        criterion([predictions] * 2, targets, (64, 64), unknown), criterion([two_classes] * 2, targets, (64, 64))
    )


def test_an_object_takes_no_anchor_where_its_class_is_unknown():
    """Without the score's part in the assignment, only the mask keeps it from such an anchor."""
    criterion = Criterion(Losses(tal_alpha=0), (8, 16, 32))
    predictions = Predictions(torch.ones(1, 84, 4), torch.zeros(1, 84, 1))
    targets = Targets(torch.tensor([[20.0, 20, 36, 36]]), torch.tensor([0]), torch.tensor([0]))
    losses = criterion([predictions], targets, (64, 64), torch.ones(1, 84, 1, dtype=torch.bool))
    assert [float(loss.value) for loss in losses.values()] == [0, 0, 0]


def test_a_step_with_unknown_classes_reads_no_value_from_the_device():
    split = three_sources()
    recipe = recipe_for(100, 64, epochs=10)
    step = Step(
        Objective(network(MINI), recipe, [2], split), recipe, {}, World(torch.device("meta")), Hardware(amp=False)
    )
    step([sampled(split, 0)], 0)
    assert step.totals.is_meta
    assert "kept" in step.loss_names
