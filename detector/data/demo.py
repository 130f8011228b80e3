"""Small data sets, generated on first use."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from platformdirs import user_cache_path

from detector.runtime.files import rename, write_json

SHAPES = ("circle", "square", "triangle")
MARKERS = ("red-marked", "green-marked", "blue-marked")
MOTIONS = ("rising", "falling", "was-red")
_WHITE = (235, 235, 235)
_RED = (40, 40, 235)


class _Scene(NamedTuple):
    image: np.ndarray  # BGR
    objects: list[tuple[int, list[int]]]  # each one's class and xywh


class _Demo(NamedTuple):
    classes: Sequence[str]
    draw: Callable[[np.random.Generator], list[_Scene]]  # one still, or the frames of one video
    counts: dict[str, int]


def demo_folder(name: str = "demo") -> Path:
    folder = user_cache_path("detector", ensure_exists=True) / f"{name}-1"
    if not folder.is_dir():
        unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            generate(unfinished, _DEMOS[name].counts, name=name)
            rename(unfinished, folder)
        except OSError:
            shutil.rmtree(unfinished)
            if not folder.is_dir():  # otherwise another process made it first
                raise
    return folder


def generate(folder: Path, counts: dict[str, int], seed: int = 0, name: str = "demo") -> None:
    """Write the splits in Roboflow's layout, and video as COCO-VID."""
    random = np.random.default_rng(seed)
    demo = _DEMOS[name]
    for split, count in counts.items():
        (folder / split).mkdir(parents=True)
        coco: dict[str, Any] = {"info": {}, "images": [], "annotations": []}
        for video in range(count):
            scenes = demo.draw(random)
            for frame, scene in enumerate(scenes):
                video_keys = {"video_id": video, "frame_id": frame} if len(scenes) > 1 else {}
                _save(scene, folder / split, coco, video_keys)
        coco["categories"] = [{"id": number, "name": class_name} for number, class_name in enumerate(demo.classes, 1)]
        write_json(folder / split / "_annotations.coco.json", coco)


def _save(scene: _Scene, folder: Path, coco: dict[str, Any], video_keys: dict[str, int]) -> None:
    image_id = len(coco["images"]) + 1
    file_name = f"{image_id:04}.png"
    height, width = scene.image.shape[:2]
    _, png = cv2.imencode(".png", scene.image)
    (folder / file_name).write_bytes(png.tobytes())
    coco["images"].append({"id": image_id, "file_name": file_name, "width": width, "height": height} | video_keys)
    for label, box in scene.objects:
        record = {"image_id": image_id, "category_id": label + 1, "bbox": box, "area": box[2] * box[3]}
        coco["annotations"].append({"id": len(coco["annotations"]) + 1, "iscrowd": 0} | record)


def _shapes(random: np.random.Generator) -> list[_Scene]:
    """Colour says nothing of the class, so the shapes themselves must be learnt."""
    image_side = 160
    image = _background(random, image_side, image_side)
    objects: list[tuple[int, list[int]]] = []
    for _ in range(random.integers(3, 10)):
        radius = int(random.integers(10, 30))
        side = 2 * radius + 1
        x, y = random.integers(0, image_side - side, 2).tolist()
        box = [x, y, side, side]
        if any(_overlap(box, other) for _, other in objects):
            continue
        label = int(random.integers(len(SHAPES)))
        colour = random.permutation([255, *random.integers(60, 256, 2)]).tolist()
        right = x + side - 1
        bottom = y + side - 1
        if SHAPES[label] == "circle":
            cv2.circle(image, (x + radius, y + radius), radius, colour, cv2.FILLED)
        elif SHAPES[label] == "square":
            cv2.rectangle(image, (x, y), (right, bottom), colour, cv2.FILLED)
        else:
            cv2.fillConvexPoly(image, np.array([(x + radius, y), (right, bottom), (x, bottom)]), colour)
        objects.append((label, box))
    return [_Scene(image, objects)]


def _context(random: np.random.Generator, near: bool = False) -> list[_Scene]:
    """White discs at one end of a long strip. Their class is the colour of a bar at the other end, or beside them."""
    height = 32
    width = 768
    label = int(random.integers(len(MARKERS)))
    image = np.repeat(_background(random, height, width)[..., :1], 3, axis=2)  # grey
    objects = []
    for lane in (20, 84):
        radius = int(random.integers(9, 13))
        y = int(random.integers(radius, height - radius))
        x = lane + int(random.integers(-5, 6))
        objects.append((label, _disc(image, x, y, radius, _WHITE)))
    bar_colour = tuple(230 if channel == 2 - label else 30 for channel in range(3))
    left, right = (40, 64) if near else (width - 96, width)
    cv2.rectangle(image, (left, 0), (right, height), bar_colour, cv2.FILLED)
    return [_Scene(image, objects)]


def _video(random: np.random.Generator) -> list[_Scene]:
    """White discs that rise, fall, or stay and flash red in every third frame. A still cannot tell them apart."""
    side = 128
    length = 8
    lanes = (32, 96)
    background = _background(random, side, side).clip(0, 200)
    labels = random.integers(len(MOTIONS), size=len(lanes)).tolist()
    radii = random.integers(16, 21, len(lanes)).tolist()
    margins = [21 if MOTIONS[label] == "was-red" else 56 for label in labels]  # each kind is seen at every height
    middles = [int(random.integers(margin, side - margin + 1)) for margin in margins]
    phases = random.integers(3, size=len(lanes)).tolist()
    directions = (-1, 1, 0)  # of `MOTIONS`
    speeds = [directions[label] * int(random.integers(8, 11)) for label in labels]
    scenes = []
    for frame in range(length):
        image = background + random.integers(4, size=background.shape, dtype=np.uint8)
        objects = []
        for disc, x in enumerate(lanes):
            flashes = not speeds[disc] and frame % 3 == phases[disc]
            y = middles[disc] + round(speeds[disc] * (frame - (length - 1) / 2))
            objects.append((labels[disc], _disc(image, x, y, radii[disc], _RED if flashes else _WHITE)))
        scenes.append(_Scene(image, objects))
    return scenes


def _background(random: np.random.Generator, height: int, width: int) -> np.ndarray:
    return cv2.resize(random.integers(10, 100, (4, 4, 3), np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)


def _disc(image: np.ndarray, x: int, y: int, radius: int, colour: tuple[int, ...]) -> list[int]:
    """Draws it, and returns its xywh."""
    cv2.circle(image, (x, y), radius, colour, cv2.FILLED)
    return [x - radius, y - radius, 2 * radius + 1, 2 * radius + 1]


def _overlap(first: list[int], second: list[int]) -> bool:
    x, y, width, height = first
    other_x, other_y, other_width, other_height = second
    return x < other_x + other_width and other_x < x + width and y < other_y + other_height and other_y < y + height


_DEMOS = {
    "demo": _Demo(classes=SHAPES, draw=_shapes, counts={"train": 256, "valid": 64}),
    "demo-context": _Demo(classes=MARKERS, draw=_context, counts={"train": 256, "valid": 96}),
    "demo-context-near": _Demo(classes=MARKERS, draw=partial(_context, near=True), counts={"train": 256, "valid": 96}),
    "demo-video": _Demo(classes=MOTIONS, draw=_video, counts={"train": 64, "valid": 16}),
}
