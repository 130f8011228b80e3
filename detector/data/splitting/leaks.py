"""Scored images that a model has in effect trained on."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detector.config.data_source import Data, DataSource
from detector.data.dataset import open_dataset, open_split
from detector.data.formats.readers import find_splits
from detector.data.formats.sources import Source
from detector.data.records import Findings, Images, Problem, Split
from detector.data.splitting import leak_cache, lineage
from detector.data.splitting.copies import with_same_objects
from detector.data.splitting.pairs import Pairs, connect, spread
from detector.data.splitting.relations import relate
from detector.errors import UserError
from detector.ops.categories import Category
from detector.runtime import install

log = logging.getLogger(__name__)

MAX_READ = 20_000  # training images that scoring decodes, only to look for copies


class NothingUnseenError(UserError):
    """The weights were trained on all that there is to score."""


class ScoredSplit(NamedTuple):
    split: Split
    classes: list[Category]
    left_out: int = 0  # images of a one-split folder that the weights have seen
    leak_share: float | None = None  # None where nothing is known of the training images


def leaking(scored: Images, training: Images | None = None, trained_on: Sequence[str] = ()) -> np.ndarray:
    """For each scored image, whether the weights have seen it, or `training` has its copy, video or objects."""
    leaks = lineage.seen(scored, trained_on)
    if training is None:
        return leaks
    images = scored.joined(training)
    is_training = np.arange(len(images.files)) >= len(leaks)
    related = relate(images)
    is_leak = spread(is_training, connect(len(is_training), related.copies, Pairs.of_equals(images.videos)))
    firsts, seconds, _ = with_same_objects(related.overlaps, images.layouts)
    is_leak[firsts[is_training[seconds]]] = True
    is_leak[seconds[is_training[firsts]]] = True
    return leaks | is_leak[~is_training]


def leak_share(scored: Images, training: Images | None = None, trained_on: Sequence[str] = ()) -> float | None:
    """None where too little is known of the training images to give a figure."""
    was_compared = training is not None and training.digests.any() and scored.digests.any()
    return _leaked_fraction(leaking(scored, training, trained_on), bool(was_compared), trained_on)


def _leaked_fraction(leaks: np.ndarray, was_compared: bool, trained_on: Sequence[str]) -> float | None:
    if lineage.is_incomplete(trained_on):
        found = f" At least {_percent(leaks.mean())} do." if leaks.any() else ""
        log.warning(
            "These weights, or their ancestors, were trained on unknown images, so nothing shows how many of the "
            f"scored images leak.{found}"
        )
        return None
    is_known = leaks.any() or was_compared or lineage.lists_images(trained_on)
    return float(leaks.mean()) if is_known else None


def describe_leak(fraction: float) -> str:
    """The sentence that stands beside a score."""
    if not fraction:
        return "No scored image has a near copy among the training images."
    percent = _percent(fraction)
    return f"{percent} of the scored images have a near copy among the training images, which flatters the scores."


def leak_problems(split: Split, training: Images, leaks: np.ndarray) -> list[Problem]:
    """Nothing if the leaks are all exact copies, as reading the data has reported those."""
    findings = Findings(split.name)
    is_exact = np.isin(split.images.pixel_digests, training.pixel_digests) & (split.images.digests != 0)
    if (leaks & ~is_exact).any():
        findings.add(
            "near_copy",
            f"images with a near copy among the training images ({_percent(leaks.mean())}), which flatter the scores",
            split.images.files[leaks],
            advice="Keep each image in one split with its copies and frames, or give all the images as one split.",
        )
    return findings.problems


def open_for_scoring(
    data: Data, split: str | None = None, trained_on: str = "", labels_only: bool = False
) -> ScoredSplit:
    """The images that `val` scores. A split that the user made or named is kept whole."""
    path, layout = find_splits(data)
    scored, classes = open_split(data, split, labels_only, (path, layout))
    needs_unseen_part = len(layout.sources) == 1 and split is None and lineage.lists_images([trained_on])
    if not install.has("imagehash"):
        if needs_unseen_part:
            raise install.needs_scoring_extra(f"Telling which images of {data} the weights have not seen")
        log.info("The light install does not look for near copies of training images, which would flatter the scores.")
        return ScoredSplit(scored, classes)
    if needs_unseen_part:
        return _unseen_part(scored, classes, trained_on)
    images = scored.images
    from_train = None
    if "train" in layout.sources and scored.name != "train":
        images = (read_images(data, scored.name) if labels_only else None) or images
        from_train = _leaks_from_train(data, layout.sources["train"], images) if images.digests.any() else None
    leaks = lineage.seen(images, [trained_on]) | (False if from_train is None else from_train)
    return ScoredSplit(scored, classes, leak_share=_leaked_fraction(leaks, from_train is not None, [trained_on]))


def split_names(data: Data) -> list[str]:
    _, layout = find_splits(data)
    return list(layout.sources)


def read_images(data: Data, name: str, labels_only: bool = False) -> Images | None:
    """A split's images, only to compare others with. Its faults are not this command's concern."""
    source = replace(data if isinstance(data, DataSource) else DataSource(data), allow_incomplete=True)
    try:
        return open_dataset(source, labels_only, choose=lambda _: [name]).splits[name].images
    except UserError:
        log.debug(f"The {name} split cannot be read, so no image is compared with it.")
        return None


def _leaks_from_train(data: Data, train: Source, scored: Images) -> np.ndarray | None:
    """Which scored images leak. None where the training images are not compared."""
    file = leak_cache.cache_file(train, scored)
    leaks = leak_cache.read_leaks(file)
    if leaks is None and (listed := read_images(data, "train", labels_only=True)):
        if len(listed.files) > MAX_READ:
            log.info(f"The train split has over {MAX_READ:,} images, so only `detector check` compares them all.")
        elif training := read_images(data, "train"):
            leaks = leaking(scored, training)
            images = list(map(os.path.abspath, training.files.tolist()))
            folders = set(map(os.path.dirname, images))  # which change when a missing image is restored
            leak_cache.write_leaks(file, leaks, [*images, *folders, *map(str, train.label_files())])
    return leaks


def _unseen_part(split: Split, classes: list[Category], trained_on: str) -> ScoredSplit:
    is_seen = lineage.seen(split.images, [trained_on])
    if not is_seen.any():
        return ScoredSplit(split, classes, leak_share=leak_share(split.images, None, [trained_on]))
    unseen = split.subset(~is_seen)
    if unseen.objects.crowd.all():
        raise NothingUnseenError(
            f"The weights were trained on {is_seen.sum():,} of the {len(split):,} images of {split.source}, or on "
            "copies of them, which leaves no boxes to score. Give other images, or score these all the same with "
            f"--split {split.name}."
        )
    fraction = leak_share(unseen.images, split.images.take(is_seen), [trained_on])
    return ScoredSplit(unseen, classes, left_out=int(is_seen.sum()), leak_share=fraction)


def _percent(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction >= 0.001 else "<0.1%"
