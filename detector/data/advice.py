"""What is wrong with a data set only for the way that it is trained on."""

import math
import re
from collections.abc import Sequence

import numpy as np

from detector.data.records import Dataset, Findings, Problem, Split

# In pixels at the input size, of a box's shorter side. The finest stride is 8.
TOO_SMALL, LARGE_ENOUGH = 4, 8
LARGEST_IMGSZ = 16384

_MIRRORED = (
    ("left", "right"),
    ("counterclockwise", "clockwise"),
    ("anticlockwise", "clockwise"),
    ("ccw", "cw"),
    ("east", "west"),
    ("links", "rechts"),
    ("gauche", "droite"),
    ("izquierda", "derecha"),
    ("esquerda", "direita"),
    ("sinistra", "destra"),
    ("лев", "прав"),
    ("左", "右"),
    ("좌", "우"),
)
_MIRRORED_WORDS = ("l", "r"), ("lh", "rh"), ("lt", "rt")


def training_warnings(dataset: Dataset, imgsz: int, flip: float, stride: int = 32) -> list[Problem]:
    """`flip` is the chance of a left-right flip, and `stride` is what the input size must be a multiple of."""
    train = next(iter(dataset.splits.values()))
    findings = Findings(train.name)
    _judge_sizes(train, imgsz, stride, findings)
    names = [category.name for category in dataset.classes]
    trained = np.unique(train.objects.labels[train.objects.usable]).tolist()
    if flip:
        message = "pairs of classes that the left-right flip turns into each other"
        findings.add("mirrored_classes", message, _mirrored(names), advice="Train with --flip 0.")
    if (val := dataset.splits.get("val")) is not None and val is not train:
        scored = set(val.objects.labels[~val.objects.crowd].tolist())
        Findings("val", findings.problems).add(
            "unvalidated_class",
            "classes with no validation boxes, so that mAP says nothing of them",
            [names[label] for label in trained if label not in scored],
            advice="Add images of them to the validation split.",
        )
    return findings.problems


def shorter_sides(split: Split, imgsz: int) -> np.ndarray:
    """Of each box that is trained on, in pixels at the input size. NaN where its image's size is not known."""
    boxes = split.objects.take(split.objects.usable)
    sizes = split.images.sizes[boxes.images]
    longer_side = np.where(sizes.all(1), sizes.max(1), np.nan)
    return boxes.xywh[:, 2:].min(1) * imgsz / longer_side


def _judge_sizes(split: Split, imgsz: int, stride: int, findings: Findings) -> None:
    sides = shorter_sides(split, imgsz)
    small = sides < TOO_SMALL
    known = sides[~np.isnan(sides)]
    if small.sum() <= len(known) / 2:
        return
    typical = float(np.median(known))
    enough = imgsz * LARGE_ENOUGH / max(typical, 1e-9)
    advice = f"The median is {typical:.1f} px. "
    if enough <= LARGEST_IMGSZ:
        advice += f"Use --imgsz {math.ceil(enough / stride) * stride} to make it {LARGE_ENOUGH}, or use --tile."
    else:
        advice += "No --imgsz would do: use --tile, and make sure that the boxes are in pixels."
    message = f"most boxes are too small to learn at --imgsz {imgsz}, with a side under {TOO_SMALL} px"
    images = split.objects.images[split.objects.usable][small]
    findings.add("small_box", message, split.images.files[images], advice=advice)


def _mirrored(names: Sequence[str]) -> list[str]:
    by_words = {tuple(_words(name)): name for name in names}
    by_letters = {"".join(words): name for words, name in by_words.items()}
    pairs = []
    for words, name in by_words.items():
        twins = [by_letters.get(_swapped("".join(words), *pair)) for pair in _MIRRORED]
        if len(words) > 1 or len(names) == 2:  # in an alphabet, L and R are only letters
            for one, other in _MIRRORED_WORDS:
                twins.append(by_words.get(tuple({one: other, other: one}.get(word, word) for word in words)))
        pairs += [" / ".join(sorted((name, twin))) for twin in twins if twin and twin != name]
    return list(dict.fromkeys(pairs))


def _words(name: str) -> list[str]:
    """Of `turnLeft`, `Turn-Left` and `turn_left` alike."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _swapped(text: str, one: str, other: str) -> str:
    return re.sub(f"{one}|{other}", lambda found: other if found[0] == one else one, text)
