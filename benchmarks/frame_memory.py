"""What a frame memory could gain on some clips, and what trained weights make of theirs."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.data.dataset import open_split
from detector.data.records import Split, texts
from detector.data.videos import sequences
from detector.evaluation.detections import group_rows
from detector.evaluation.errors import HIT, costs, judge
from detector.evaluation.matching import match
from detector.evaluation.validation import score_weights
from detector.ops.categories import Category

EARLIER_FRAMES = 3  # that the shipped study's memory holds


def lone_objects(split: Split) -> np.ndarray:
    """[windows, 1 + EARLIER_FRAMES]: the object of each frame of a window, oldest first, where each has only one."""
    rows_by_image = list(group_rows(split.objects.images, len(split)))
    windows = []
    for video in sequences(split.images):
        for last in range(EARLIER_FRAMES, len(video)):
            rows = [rows_by_image[position] for position in video[last - EARLIER_FRAMES : last + 1]]
            if all(len(frame_rows) == 1 for frame_rows in rows):
                windows.append(np.concatenate(rows))
    return np.array(windows)


def motion(split: Split) -> dict[str, float]:
    """How far a target moves over all that the memory holds, in the images' pixels."""
    windows = lone_objects(split)
    xywh = split.objects.xywh
    centres = xywh[:, :2] + xywh[:, 2:] / 2
    distances = np.linalg.norm(centres[windows[:, -1]] - centres[windows[:, 0]], axis=1)
    shares = {f"under_{stride}_px": float((distances < stride).mean()) for stride in (8, 16, 32)}
    side = float(np.median(np.sqrt(xywh[:, 2:].prod(1))))
    return {"windows": len(windows), "median_side": side, "median_distance": float(np.median(distances))} | shares


def errors(weights: Path, split: Split, classes: list[Category]) -> dict[str, object]:
    """What a model with no memory gets wrong, and whether it was right in any of the frames just before."""
    scores, detections = score_weights(weights, split, classes)
    verdicts = judge(split, detections, match(split, detections))
    is_confident_hit = (verdicts.kinds == HIT) & (detections.scores >= scores.best_conf)
    is_found = np.isin(lone_objects(split), verdicts.objects[is_confident_hit])
    missed = is_found[~is_found[:, -1]]
    return {
        "ap50": scores.ap50,
        "missed": len(missed) / len(is_found),
        "of_those_missed_in_all_earlier_frames": float((~missed.any(1)).mean()),
        "costs": costs(split, len(classes), detections, verdicts),
    }


def use_of_memory(weights: Path, split: Split, classes: list[Category]) -> dict[str, float]:
    """mAP50 with each clip in order, with its frames shuffled, and with the memory emptied before every frame."""
    images = split.images
    versions = {
        "in_order": images,
        "shuffled": replace(images, frames=np.random.default_rng(0).permutation(len(split))),
        "emptied": replace(images, videos=texts([""] * len(split))),
    }
    return {
        name: score_weights(weights, replace(split, images=version), classes)[0].ap50
        for name, version in versions.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--without", type=Path, nargs="*", default=[], help="weights with no frame memory")
    parser.add_argument("--memory", type=Path, nargs="*", default=[], help="weights with one")
    args = parser.parse_args()
    split, classes = open_split(args.data, "val")
    print(json.dumps(motion(split)), flush=True)
    for files, measure in ((args.without, errors), (args.memory, use_of_memory)):
        for weights in files:
            print(json.dumps({"weights": str(weights)} | measure(weights, split, classes)), flush=True)


if __name__ == "__main__":
    main()
