"""Upgrades of `run.json`.

Formats 1 and 2 stored neither the model card nor the hold-out. `RUN` upgrades all that the file itself says, and
`completed` works those two out from the run's weights and its data.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.config.card import ModelCard
from detector.config.data_source import DataSource
from detector.config.settings import Sources
from detector.data.dataset import open_dataset
from detector.data.records import Dataset, Images
from detector.data.splitting.hold_out import name_hold_out, training_splits
from detector.data.splitting.lineage import remember
from detector.data.videos import sequences
from detector.stored.checkpoint import load_checkpoint
from detector.stored.versions import Format, Header, unchanged

# Until the hold-out is worked out, this key says whether its rule kept videos whole.
_WHOLE_VIDEOS = "hold_out_kept_videos"

_RENAMED_IN_2 = {
    "iterations": "muon_iterations",
    "decay": "cooldown",
    "norm_momentum": "bn_momentum",
    "one_weight": "one2one_weight",
    "overlap_power": "tal_beta",
    "sides": "imgsz_schedule",
}
# What format 1 had no setting for. These values stay, whatever becomes of the defaults.
_HYPERPARAMETERS_OF_1 = {
    "progressive": True,
    "progressive_start": 0.6,
    "clip_share": 0.35,
    "cooldown": 0.6,
    "adam_betas": [0.9, 0.99],
    "box_gain": 7.5,
    "box_loss": "ciou",
    "class_gain": 2.0,
    "l1_gain": 1.5,
    "dfl_gain": 1.5,
    "one2one_weight": 0.5,
    "teacher_gain": 40.0,
    "tal_alpha": 0.5,
    "tal_beta": 2.0,
    "tal_topk": 10,
    "one2one_topk": 7,
    "flipud": 0.0,
    "rotate90": 0.0,
    "rect": False,
    "frame_step": 2,
}
_OPTIONS_OF_1 = {"nms": False, "max_det": None, "reduce_jpeg": False, "tile": None}
_ONLY_SETTINGS_IN_1 = "progressive clip loaded_lr mosaic mosaic_off zoom shift hue saturation brightness flip"


def _1_to_2(header: Header) -> Header:
    """The recipe came to hold every hyperparameter."""
    settings = _HYPERPARAMETERS_OF_1 | _OPTIONS_OF_1 | header["settings"]
    from_settings = {key: settings[key] for key in (*_HYPERPARAMETERS_OF_1, *_ONLY_SETTINGS_IN_1.split())}
    renamed = {_RENAMED_IN_2.get(key, key): value for key, value in header["recipe"].items() if key != "val_every"}
    recipe = from_settings | renamed | {"clip_frames": 1}
    return header | {"settings": settings, "recipe": recipe, _WHOLE_VIDEOS: False}


def _2_to_3(header: Header) -> Header:
    """The record gained the card, and gathered all that concerns the data under `data`."""
    settings = header["settings"]
    recipe = {"hold_stride": 0, "hold_statistics": False} | header["recipe"]
    teacher, _, unlabelled = (header.get("teaching") or "").partition("/")
    side = recipe["imgsz_schedule"][-1]
    card = {
        "classes": [],
        "imgsz": [side, side],
        "preprocess": {"rect": recipe["rect"], "reduce_jpeg": settings["reduce_jpeg"], "tile": settings["tile"] or 0},
        "postprocess": {"nms": settings["nms"], "iou": 0.6, "max_det": settings["max_det"] or 300, "voters": 500},
    }
    return {
        "settings": settings,
        "architecture": header["architecture"],
        "recipe": recipe,
        "card": card,
        "data": {"fingerprint": header["data"], "unlabelled": unlabelled or None, "videos": header.get("videos")},
        "weights": header["weights"],
        "teacher": teacher or None,
        "processes": header["processes"],
        _WHOLE_VIDEOS: header.get(_WHOLE_VIDEOS, True),
    }


RUN = Format([_1_to_2, _2_to_3, unchanged])


def completed(header: Header, weights: Sequence[Path], data: Sources) -> Header:
    """An upgraded record, with its card and its hold-out. `weights` are the files that the run has saved."""
    if _WHOLE_VIDEOS not in header:
        return header
    header = dict(header)
    kept_videos = header.pop(_WHOLE_VIDEOS)
    source = DataSource(data, allow_incomplete=True)
    dataset = open_dataset(source, choose=lambda names: training_splits(names, source))
    if weights:
        card = load_checkpoint(weights[0]).card
    else:
        card = ModelCard(**header["card"] | {"classes": dataset.classes}).with_options(pixel_range=dataset.pixel_range)
    dataset = dataset.with_pixel_range(card.preprocess.pixel_range)

    data_record = dict(header["data"])
    fingerprint = data_record["fingerprint"]
    if len(dataset.splits) == 1:
        # Today's readers may find videos where that release found stills. Its fingerprint shows which it was.
        candidates = [_with_hold_out(dataset, whole_videos) for whole_videos in (kept_videos, not kept_videos)]
        matching = [candidate for candidate in candidates if candidate.fingerprint() == fingerprint]
        dataset = (matching or candidates)[0]
        data_record["held_out"] = name_hold_out(dataset.splits["val"].images)
    if dataset.fingerprint() == fingerprint:
        card = card.model_copy(update={"trained_on": remember("", dataset.splits["train"].images)})
    return header | {"card": card.model_dump(mode="json"), "data": data_record}


def _with_hold_out(dataset: Dataset, whole_videos: bool) -> Dataset:
    """The rule of formats 1 and 2: a fifth of the groups, 5,000 at most, drawn with seed 0."""
    (split,) = dataset.splits.values()
    groups = _groups(split.images, whole_videos)
    firsts = np.unique(groups)
    count = min(max(round(0.2 * len(firsts)), 1), 5000)
    held = np.isin(groups, np.random.default_rng(0).permutation(firsts)[:count])
    return replace(dataset, splits={"train": split.subset(~held, "train"), "val": split.subset(held, "val")})


def _groups(images: Images, whole_videos: bool) -> np.ndarray:
    """For each image, the first position among its exact copies, and with `whole_videos` among its video's frames."""
    _, firsts, copies = np.unique(images.digests, return_index=True, return_inverse=True)
    groups = firsts[copies]
    for video in sequences(images) if whole_videos else ():
        if len(video) > 1:
            groups[np.isin(groups, groups[video])] = groups[video].min()
    return groups
