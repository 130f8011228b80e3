"""What the generated data sets show."""

from typing import NamedTuple

import cv2
import numpy as np

SHAPES = "circle", "square", "triangle"
MARKERS = "red-marked", "green-marked", "blue-marked"
MOTIONS = "rising", "falling", "was-red"
SIDE = 160


class Scene(NamedTuple):
    image: np.ndarray  # BGR
    objects: list[tuple[int, list[int]]]  # each one's class and xywh


def _background(random: np.random.Generator, height: int, width: int) -> np.ndarray:
    return cv2.resize(random.integers(10, 100, (4, 4, 3), np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)


def _disc(image: np.ndarray, x: int, y: int, radius: int, colour: tuple[int, ...] = (235, 235, 235)) -> list[int]:
    cv2.circle(image, (x, y), radius, colour, cv2.FILLED)
    return [x - radius, y - radius, 2 * radius + 1, 2 * radius + 1]


def shapes(random: np.random.Generator) -> list[Scene]:
    """Colour says nothing of the class, so the shapes themselves must be learnt."""
    image = _background(random, SIDE, SIDE)
    objects: list[tuple[int, list[int]]] = []
    for _ in range(random.integers(3, 10)):
        radius = int(random.integers(10, 30))
        side = 2 * radius + 1
        x, y = random.integers(0, SIDE - side, 2).tolist()
        if any(x < ox + w and ox < x + side and y < oy + h and oy < y + side for _, (ox, oy, w, h) in objects):
            continue
        shape, colour = int(random.integers(len(SHAPES))), random.permutation([255, *random.integers(60, 256, 2)])
        right, bottom = x + side - 1, y + side - 1
        if SHAPES[shape] == "circle":
            cv2.circle(image, (x + radius, y + radius), radius, colour.tolist(), cv2.FILLED)
        elif SHAPES[shape] == "square":
            cv2.rectangle(image, (x, y), (right, bottom), colour.tolist(), cv2.FILLED)
        else:
            cv2.fillConvexPoly(image, np.array([(x + radius, y), (right, bottom), (x, bottom)]), colour.tolist())
        objects.append((shape, [x, y, side, side]))
    return [Scene(image, objects)]


def context(random: np.random.Generator, near: bool = False) -> list[Scene]:
    """White discs at one end of a long strip. Their class is the colour of a bar at the other end, or beside them."""
    height, width, label = 32, 768, int(random.integers(len(MARKERS)))
    image, objects = _background(random, height, width)[..., [0, 0, 0]].copy(), []
    bar = tuple(230 if channel == 2 - label else 30 for channel in range(3))
    for x in (20, 84):
        radius = int(random.integers(9, 13))
        y = int(random.integers(radius, height - radius))
        objects.append((label, _disc(image, x + int(random.integers(-5, 6)), y, radius)))
    left, right = (40, 64) if near else (width - 96, width)
    cv2.rectangle(image, (left, 0), (right, height), bar, cv2.FILLED)
    return [Scene(image, objects)]


def video(random: np.random.Generator) -> list[Scene]:
    """White discs that rise, fall, or stay and flash red in every third frame. A still cannot tell them apart."""
    side, length, lanes = 128, 8, (32, 96)
    background = _background(random, side, side).clip(0, 200)
    labels, radii = random.integers(len(MOTIONS), size=2).tolist(), random.integers(16, 21, 2).tolist()
    margins = [21 if MOTIONS[label] == "was-red" else 56 for label in labels]  # each kind is seen at every height
    middles = [int(random.integers(margin, side - margin + 1)) for margin in margins]
    phases = random.integers(3, size=2).tolist()
    speeds = [(-1, 1, 0)[label] * int(random.integers(8, 11)) for label in labels]
    scenes = []
    for frame in range(length):
        scenes.append(Scene(background + random.integers(4, size=background.shape, dtype=np.uint8), []))
        for x, label, radius, middle, speed, phase in zip(lanes, labels, radii, middles, speeds, phases, strict=True):
            colour = (40, 40, 235) if not speed and frame % 3 == phase else (235, 235, 235)
            y = middle + round(speed * (frame - (length - 1) / 2))
            scenes[-1].objects.append((label, _disc(scenes[-1].image, x, y, radius, colour)))
    return scenes
