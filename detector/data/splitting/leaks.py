"""Scored images that a model has in effect trained on."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detector.config.data_source import Data, DataSource
from detector.data.dataset import open_dataset, open_split
from detector.data.finding import Found, find_sources
from detector.data.formats.split_names import split_name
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
    left_out: int = 0  # images of sources with no validation split that the weights have seen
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
    found = find_sources(data)
    is_validation = split is None or split_name(split) == "val"
    to_score = found.for_scoring() if found.unsplit and is_validation else found
    scored, classes = _open_scored(to_score, split, labels_only)
    if found.has_several:
        is_unsplit = np.isin(scored.images.sources, found.unsplit) & is_validation
    else:
        is_unsplit = np.full(len(scored), len(found.split_names) == 1 and split is None)
    needs_unseen_part = is_unsplit.any() and lineage.lists_images([trained_on])
    if not install.has("imagehash"):
        if needs_unseen_part:
            raise install.needs_scoring_extra(f"Telling which images of {data} the weights have not seen")
        log.info("The light install does not look for near copies of training images, which would flatter the scores.")
        return ScoredSplit(scored, classes)

    images = scored.images
    training = found.without_unsplit()
    from_train = None
    if "train" in training.split_names and scored.name != "train":
        if labels_only and not found.has_several:
            images = read_images(found, scored.name) or images
        from_train = _leaks_from_train(training, images) if images.digests.any() else None
    is_seen = lineage.seen(images, [trained_on])
    leaks = is_seen | (False if from_train is None else from_train)
    is_left_out = is_seen & is_unsplit
    if not is_left_out.any():
        return ScoredSplit(scored, classes, leak_share=_leaked_fraction(leaks, from_train is not None, [trained_on]))

    unseen = _unseen_part(scored, is_left_out, "train" if found.has_several else scored.name)
    leaks = leaks[~is_left_out] | leaking(unseen.images, images.take(is_left_out), [trained_on])
    fraction = _leaked_fraction(leaks, was_compared=True, trained_on=[trained_on])
    return ScoredSplit(unseen, classes, left_out=int(is_left_out.sum()), leak_share=fraction)


def _open_scored(found: Found, split: str | None, labels_only: bool) -> tuple[Split, list[Category]]:
    if labels_only and found.has_several:  # only its pixels show that two sources have one image
        with suppress(UserError):
            return open_split(found, split)
    return open_split(found, split, labels_only)


def read_images(data: Data | Found, name: str, labels_only: bool = False) -> Images | None:
    """A split's images, only to compare others with. Its faults and its classes are not this command's concern."""
    try:
        found = find_sources(data)
        plain = DataSource(found.data.location, found.data.missing_labels, allow_incomplete=True)
        return open_dataset(replace(found, data=plain), labels_only, choose=lambda _: [name]).splits[name].images
    except UserError:
        log.debug(f"The {name} split cannot be read, so no image is compared with it.")
        return None


def _leaks_from_train(found: Found, scored: Images) -> np.ndarray | None:
    """Which scored images leak. None where the training images are not compared."""
    parts = [source.layout.sources[source.splits["train"]] for source in found.sources if "train" in source.splits]
    file = leak_cache.cache_file(parts, scored)
    leaks = leak_cache.read_leaks(file)
    if leaks is None and (listed := read_images(found, "train", labels_only=True)):
        if len(listed.files) > MAX_READ:
            log.info(f"The train split has over {MAX_READ:,} images, so only `detector check` compares them all.")
        elif training := read_images(found, "train"):
            leaks = leaking(scored, training)
            images = list(map(os.path.abspath, training.files.tolist()))
            folders = set(map(os.path.dirname, images))  # which change when a missing image is restored
            label_files = [str(label_file) for part in parts for label_file in part.label_files()]
            leak_cache.write_leaks(file, leaks, [*images, *folders, *label_files])
    return leaks


def _unseen_part(split: Split, is_seen: np.ndarray, whole_name: str) -> Split:
    unseen = split.subset(~is_seen)
    if unseen.objects.crowd.all():
        raise NothingUnseenError(
            f"The weights were trained on {is_seen.sum():,} of the {len(split):,} images of {split.source}, or on "
            "copies of them, which leaves no boxes to score. Give other images, or score these all the same with "
            f"--split {whole_name}."
        )
    return unseen


def _percent(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction >= 0.001 else "<0.1%"
