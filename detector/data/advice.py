"""What is wrong with a data set only for the way that it is trained on."""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from detector.data.records import Dataset, Findings, Problem, Split
from detector.runtime import limits

# In pixels at the input size, of a box's shorter side. The finest stride is 8.
TOO_SMALL = 4
LARGE_ENOUGH = 8


class Opposites(NamedTuple):
    """Pairs, written as `a/b`, that a flip or a turn exchanges in the names of classes."""

    parts: str  # anywhere in a name
    words: str = ""  # only as whole words
    names: str = ""  # only as a whole name, in this case


_SENSE = "counterclockwise/clockwise anticlockwise/clockwise ccw/cw"  # which every mirror reverses
LEFT_RIGHT = Opposites(
    parts=f"left/right east/west {_SENSE} links/rechts gauche/droite izquierda/derecha izquierdo/derecho "
    "esquerda/direita esquerdo/direito sinistra/destra sinistro/destro лев/прав 左/右 좌/우",
    words="l/r lh/rh lt/rt ne/nw se/sw port/starboard",
    names="b/d p/q </> (/) [/] {/} ←/→",
)
UP_DOWN = Opposites(
    parts=f"up/down upper/lower top/bottom north/south {_SENSE} oben/unten haut/bas arriba/abajo cima/baixo "
    "верх/низ 上/下 상/하",
    words="ne/se nw/sw",
    names="b/p d/q n/u M/W ↑/↓",
)
QUARTER_TURN = Opposites(
    parts="left/right up/down left/up left/down right/up right/down north/south east/west north/east north/west "
    "south/east south/west horizontal/vertical 左/右 上/下 横/竖",
    names="N/Z ←/→ ↑/↓ ←/↑ ←/↓ →/↑ →/↓",
)


def training_warnings(
    dataset: Dataset,
    imgsz: int,
    flip: float,
    stride: int = 32,
    *,
    flipud: float = 0,
    rotate90: float = 0,
    kept: Collection[int] = (),
) -> list[Problem]:
    """`flip`, `flipud` and `rotate90` are chances, and `stride` is what the input size must be a multiple of.

    The classes in `kept` need no boxes, as the starting weights know them.
    """
    train = next(iter(dataset.splits.values()))
    names = [category.name for category in dataset.classes]
    findings = Findings(train.name)
    _judge_sizes(train, imgsz, stride, findings)
    moves = [
        (flip, LEFT_RIGHT, "the left-right flip", "`train` then uses --flip 0, unless it is given another."),
        (flipud, UP_DOWN, "the up-down flip", "Leave --flipud out."),
        (rotate90, QUARTER_TURN, "a turn", "Leave --rotate90 out."),
    ]
    for chance, opposites, move, advice in moves:
        if chance:
            message = f"pairs of classes that {move} changes into each other"
            findings.add("mirrored_classes", message, opposite_classes(names, opposites), advice=advice)

    untrained = untrained_classes(train, len(names))
    findings.add(
        "untrained_class",
        "classes with no training boxes, which a model cannot learn",
        [names[label] for label in untrained if label not in kept],
        advice="Add images of them to the training split.",
    )
    val = dataset.splits.get("val")
    if val is not None and val is not train:
        scored = val.objects.labels[~val.objects.crowd]
        unscored = np.setdiff1d(np.arange(len(names)), [*untrained, *np.unique(scored)])
        Findings("val", findings.problems).add(
            "unvalidated_class",
            "classes with no validation boxes, so that mAP says nothing of them",
            [names[label] for label in unscored],
            advice="Add images of them to the validation split.",
        )
    return findings.problems


def untrained_classes(split: Split, class_count: int) -> list[int]:
    return np.setdiff1d(np.arange(class_count), split.objects.labels[split.objects.usable]).tolist()


def shorter_sides(split: Split, imgsz: int) -> np.ndarray:
    """Of each box that is trained on, in pixels at the input size. NaN where its image's size is not known."""
    boxes = split.objects.take(split.objects.usable)
    sizes = split.images.sizes[boxes.images]
    longer_side = np.where(sizes.all(1), sizes.max(1), np.nan)
    return boxes.xywh[:, 2:].min(1) * imgsz / longer_side


def needed_imgsz(split: Split, imgsz: int, stride: int) -> int | None:
    """Where most boxes are too small to learn at `imgsz`, the size at which the median one is large enough."""
    sides = shorter_sides(split, imgsz)
    sides = sides[~np.isnan(sides)]
    if (sides < TOO_SMALL).sum() <= len(sides) / 2:
        return None
    enough = imgsz * LARGE_ENOUGH / max(float(np.median(sides)), 1e-9)
    return math.ceil(enough / stride) * stride


def _judge_sizes(split: Split, imgsz: int, stride: int, findings: Findings) -> None:
    needed = needed_imgsz(split, imgsz, stride)
    if needed is None:
        return
    sides = shorter_sides(split, imgsz)
    advice = f"The median is {np.nanmedian(sides):.1f} px. "
    if needed <= limits.IMAGE_SIDE:
        advice += f"Use --imgsz {needed} to make it {LARGE_ENOUGH}, or use --tile."
    else:
        advice += "No --imgsz would do: use --tile, and make sure that the boxes are in pixels."
    message = f"most boxes are too small to learn at --imgsz {imgsz}, with a side under {TOO_SMALL} px"
    images = split.objects.images[split.objects.usable][sides < TOO_SMALL]
    findings.add("small_box", message, split.images.files[images], advice=advice)


def opposite_classes(names: Sequence[str], opposites: Opposites) -> list[str]:
    """Each pair of classes whose names differ by one pair of opposites, as `turn_left / turn_right`."""
    by_words = {tuple(_words(name)): name for name in names}
    by_letters = {"".join(words): name for words, name in by_words.items()}
    twins: list[tuple[str, str | None]] = []
    for words, name in by_words.items():
        for first, second in _pairs(opposites.parts):
            twins.append((name, by_letters.get(_swapped("".join(words), first, second))))
        if len(words) > 1 or len(names) == 2:  # in an alphabet, L and R are only letters
            for first, second in _pairs(opposites.words):
                exchange = {first: second, second: first}
                twins.append((name, by_words.get(tuple(exchange.get(word, word) for word in words))))
    # A few classes that are called a, b, c and d are seldom pictures of those letters.
    for first, second in _pairs(opposites.names):
        if first in names and second in names and (len(names) > 10 or not first.isalpha()):
            twins.append((first, second))
    pairs = [" / ".join(sorted((name, twin))) for name, twin in twins if twin and twin != name]
    return list(dict.fromkeys(pairs))


def _pairs(written: str) -> list[list[str]]:
    return [pair.split("/") for pair in written.split()]


def _words(name: str) -> list[str]:
    """Of `turnLeft`, `Turn-Left` and `turn_left` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())


def _swapped(text: str, first: str, second: str) -> str:
    return re.sub(f"{first}|{second}", lambda match: second if match[0] == first else first, text)
