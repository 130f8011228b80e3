"""How often `compare`'s interval holds the true difference, for two made-up detectors on made-up images."""

import argparse
import json
from dataclasses import replace

import numpy as np

from detector.data.records import Images, Objects, Split, texts
from detector.evaluation.comparison import differences
from detector.evaluation.detections import Detections
from detector.evaluation.scores import score
from detector.ops.categories import Category

CLASSES = [Category(1, "common"), Category(2, "usual"), Category(3, "rare")]
CLASS_SHARES = 0.6, 0.3, 0.1
SLOPPINESS = 1.0, 0.85  # of each detector's boxes
WORLDS = {"stills": (100, 1), "clips": (90, 3)}  # images, and frames in a clip


def make_world(seed: int, image_count: int, clip_frames: int = 1) -> tuple[Split, list[Detections]]:
    """Some scenes are harder than others for both detectors. A clip's frames repeat one scene, errors and all."""
    random = np.random.default_rng(seed)
    scene_count = image_count // clip_frames
    scenes = np.repeat(np.arange(scene_count), random.poisson(4, scene_count))
    count = len(scenes)
    xywh = np.column_stack([random.uniform(0, 500, (count, 2)), random.uniform(30, 100, (count, 2))])
    labels = random.choice(len(CLASSES), count, p=CLASS_SHARES)
    hardness = random.lognormal(0, 0.4, scene_count)[scenes]
    shared_errors = random.normal(size=(count, 4))

    def in_every_frame(*columns: np.ndarray) -> list[np.ndarray]:
        frames = (scenes[:, None] * clip_frames + np.arange(clip_frames)).ravel()
        order = np.argsort(frames, kind="stable")
        return [frames[order], *(np.repeat(column, clip_frames, axis=0)[order] for column in columns)]

    detections = []
    for sloppiness in SLOPPINESS:
        errors = (shared_errors + random.normal(size=(count, 4))) * (4 * sloppiness * hardness[:, None])
        scores = 1 / (1 + np.exp(hardness - 1 + random.normal(size=count)))
        guesses = np.where(random.random(count) < 0.1, random.integers(len(CLASSES), size=count), labels)
        detections.append(Detections(*in_every_frame(np.maximum(xywh + errors, 1), scores, guesses)))
    return _split(image_count, clip_frames, *in_every_frame(xywh, labels)), detections


def _split(count: int, clip_frames: int, images: np.ndarray, xywh: np.ndarray, labels: np.ndarray) -> Split:
    numbers = np.arange(count)
    listed = Images.listed(numbers.tolist(), [f"{number:x}z.jpg" for number in numbers], [(640, 640)] * count)
    clips = texts([str(number // clip_frames) for number in numbers])
    nobody = np.zeros(len(labels), bool)
    objects = Objects(images=images, xywh=xywh, labels=labels, areas=xywh[:, 2:].prod(1), crowd=nobody, usable=~nobody)
    return Split(name="val", source="", images=replace(listed, videos=clips), objects=objects, categories=CLASSES)


def true_differences() -> np.ndarray:
    """In mAP, and then in each class's AP."""
    split, detections = make_world(seed=2**31, image_count=20_000)
    first, second = (score(split, CLASSES, rows) for rows in detections)
    by_class = [after.ap - before.ap for before, after in zip(first.per_class, second.per_class, strict=True)]
    return np.array([second.ap - first.ap, *by_class])


def covers(seed: int, truth: np.ndarray, image_count: int, clip_frames: int) -> tuple[bool, bool]:
    """Whether the interval of mAP does, and whether those of the classes all do."""
    split, detections = make_world(seed, image_count, clip_frames)
    _, second = differences(split, detections, [score(split, CLASSES, rows) for rows in detections])
    low, high = second.overall.interval
    class_truth = {category.name: delta for category, delta in zip(CLASSES, truth[1:], strict=True)}
    judged = [row for row in second.per_class if row.interval]
    return low <= truth[0] <= high, all(row.interval[0] <= class_truth[row.name] <= row.interval[1] for row in judged)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    args = parser.parse_args()
    truth = true_differences()
    for image_count, clip_frames in (WORLDS[name] for name in args.worlds):
        trials = [covers(seed, truth, image_count, clip_frames) for seed in range(args.trials)]
        coverage, class_coverage = np.mean(trials, axis=0).tolist()
        world = {"images": image_count, "clip_frames": clip_frames, "truth": truth[0]}
        print(json.dumps(world | {"coverage": coverage, "class_coverage": class_coverage}))


if __name__ == "__main__":
    main()
