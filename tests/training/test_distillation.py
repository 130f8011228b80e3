import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import detector
from detector.config.recipe import Augmentation
from detector.data.dataset import open_dataset
from detector.data.demo import generate
from detector.data.sampling.augment import Sampler, WithUnlabelled
from detector.data.sampling.cache import ImageCache
from detector.data.sampling.loader import Request, make_batch
from detector.stored.checkpoint import load_checkpoint
from detector.training.distillation import features
from detector.training.distillation.features import Features, principal_axes
from detector.training.distillation.targets import warp_targets
from detector.training.distillation.teachers import TrainedDetector, open_teacher
from tests.support import MINI, QUICK, flags, network, save
from tests.training.test_runs import interrupt, outcome, rows

CPU = torch.device("cpu")


class Colours:
    """Features that are the image itself, so that a target can be held against its sample's pixels."""

    def __init__(self, images):
        self.images, self.grids = images, np.array([[64, 48]] * len(images.files))

    def __getitem__(self, index):
        return np.pad(cv2.resize(self.images.read(index), (48, 64)), ((0, 0), (0, 0), (0, 61)))


@pytest.mark.parametrize("mosaic", [0, 1])
def test_targets_lie_where_their_images_lie(few, mosaic):
    split, others = open_dataset(few).splits.values()
    caches = [ImageCache(part.images, 96, 0) for part in (split, others)]
    settings = Augmentation(mosaic=mosaic, hue=0, saturation=0, brightness=0, flipud=0.5, rotate90=0.5)
    batch = make_batch(
        WithUnlabelled(Sampler(split, caches[0], 0), split, caches[1]), Request(0, range(8), 96, settings)
    )
    targets, on_image = warp_targets(Colours(split.images.joined(others.images)), batch.placements, (96, 96), 1, CPU)
    drawn = targets[:, :3] + 114 * (1 - on_image)
    assert len(drawn) == 16 and batch.batch_idx.max() < 8 and 0 < on_image.mean() < 1
    errors = (drawn - batch.images.permute(0, 3, 1, 2)).abs().mean((1, 2, 3))
    shifted = (drawn.roll(1, 3) - batch.images.permute(0, 3, 1, 2)).abs().mean((1, 2, 3))
    assert errors.max() < 5 and (errors < shifted).all()
    plain = make_batch(Sampler(split, caches[0], 0), Request(0, range(8), 96, settings))
    assert torch.equal(plain.images, batch.images[:8])


def test_components_are_the_leading_ones_and_white():
    cells = torch.randn(4000, 6) * torch.tensor([1, 9, 2, 8, 0.5, 7]) + 3
    mean, axes = principal_axes(list(cells.chunk(4)), 3)
    torch.testing.assert_close(((cells - mean) @ axes).T.cov(), torch.eye(3), atol=0.01, rtol=0)
    assert set(axes.abs().argmax(0).tolist()) == {1, 3, 5}


def test_a_taught_run_repeats_resumes_and_saves_nothing_of_the_teacher(cli, learnt, few, monkeypatch):
    generate(Path("more"), {"photos": 5}, seed=5)
    shutil.copy(few / "valid/0001.png", "more/leak.png")
    settings = QUICK | {"model": MINI, "data": few, "teacher": learnt.weights, "unlabelled": "more", "epochs": 4}
    whole = cli("train", *flags(out="whole", **settings))
    assert "copies of images in 'val', left out: 1" in whole.err and "not images, left out: 1" in whole.err
    assert rows("whole")[-1]["teacher"] < rows("whole")[0]["teacher"] - 0.01
    plain = detector.train(data=few, **QUICK | {"model": MINI, "epochs": 1}).last
    assert load_checkpoint(Path("whole/last.safetensors")).tensors.keys() == load_checkpoint(plain).tensors.keys()

    monkeypatch.setattr(TrainedDetector, "load", None)  # the cache serves from here on, wherever the images lie
    interrupt(monkeypatch, 7)
    moved = settings | {"data": shutil.copytree(few, "moved"), "workers": 2}
    assert cli("train", *flags(out="broken", **moved)).status == 130
    assert cli("train", "--resume", "--out", "broken", "--teacher", plain).refused("--teacher")
    detector.train(out="broken", resume=True)
    assert outcome("broken") == outcome("whole")


def test_the_cache_follows_the_content(learnt, data):
    def path(imgsz=64):
        return Features(open_teacher(learnt.weights, imgsz), open_dataset(data).splits["train"].images).path

    first, larger = path(), path(128)
    shutil.copy(data / "valid/0001.png", data / "train/0001.png")
    assert len({first, larger, path()}) == 3


def test_the_cache_clears_abandoned_files_and_has_a_bound(few, monkeypatch):
    teacher = open_teacher(save(network(MINI), Path("teacher.safetensors")), 64)
    images = open_dataset(few).splits["train"].images
    first, second, third = (Features(teacher, images.take(np.array([number]))) for number in range(3))
    monkeypatch.setattr(features, "CACHE_BYTES", 2 * first.bytes)
    for age, cached in enumerate((first, second)):
        cached.open(CPU)
        os.utime(cached.path, (age, age))
    abandoned = first.path.with_name(".partial-0123456789abcdef.f16")
    abandoned.write_bytes(b"a killed run left this")
    first.open(CPU)
    third.open(CPU)
    assert [cached.path.exists() for cached in (first, second, third)] == [True, False, True]
    assert not abandoned.exists()


def test_dinov2_tells_an_object_from_its_background(few):
    teacher, split = open_teacher("dinov2", 160), open_dataset(few).splits["train"]
    try:
        teacher.load(CPU)
    except detector.UserError as error:
        pytest.skip(str(error))
    image = np.full((120, 160, 3), 40, np.uint8)
    image[:, 80:] = split.images.read(0)[:120, :80]
    with torch.no_grad():
        cells = torch.nn.functional.normalize(teacher(image), dim=2)
    assert cells.shape == (*teacher.grid((120, 160)), 384)
    blank, busy = cells[:, : cells.shape[1] // 3].flatten(0, 1), cells[:, -cells.shape[1] // 3 :].flatten(0, 1)
    assert (blank @ blank.T).mean() > (blank @ busy.T).mean() + 0.05


def test_mistakes(cli, learnt, few):
    train = ["train", *flags(data=few, **QUICK)]
    assert cli(*train, "--unlabelled", few).refused("--teacher")
    assert cli(*train, "--teacher", "dino").refused("dinov2")
    assert cli(*train, "--teacher", learnt.weights, "--unlabelled", few / "train").refused("no images beyond")
    assert not Path("runs").exists()
