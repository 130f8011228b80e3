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

from detector.data import demo_scenes
from detector.data.demo_scenes import Scene
from detector.runtime.files import write_json


class _Demo(NamedTuple):
    classes: Sequence[str]
    make: Callable[[np.random.Generator], list[Scene]]  # one still, or the frames of one video
    counts: dict[str, int]


_DEMOS = {
    "demo": _Demo(demo_scenes.SHAPES, demo_scenes.shapes, {"train": 256, "valid": 64}),
    "demo-context": _Demo(demo_scenes.MARKERS, demo_scenes.context, {"train": 256, "valid": 96}),
    "demo-context-near": _Demo(
        demo_scenes.MARKERS, partial(demo_scenes.context, near=True), {"train": 256, "valid": 96}
    ),
    "demo-video": _Demo(demo_scenes.MOTIONS, demo_scenes.video, {"train": 64, "valid": 16}),
}


def demo_folder(name: str = "demo") -> Path:
    folder = user_cache_path("detector", ensure_exists=True) / f"{name}-1"
    if not folder.is_dir():
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            generate(partial, _DEMOS[name].counts, name=name)
            partial.rename(folder)
        except OSError:
            shutil.rmtree(partial)
            if not folder.is_dir():  # otherwise another process made it first
                raise
    return folder


def generate(folder: Path, counts: dict[str, int], seed: int = 0, name: str = "demo") -> None:
    """Write the splits in Roboflow's layout, and video as COCO-VID."""
    random, demo = np.random.default_rng(seed), _DEMOS[name]
    for split, count in counts.items():
        (folder / split).mkdir(parents=True)
        coco: dict[str, Any] = {"info": {}, "images": [], "annotations": []}
        for video in range(count):
            scenes = demo.make(random)
            for frame, scene in enumerate(scenes):
                place = {"video_id": video, "frame_id": frame} if len(scenes) > 1 else {}
                _add(coco, folder / split, scene, place)
        coco["categories"] = [{"id": number, "name": own} for number, own in enumerate(demo.classes, 1)]
        write_json(folder / split / "_annotations.coco.json", coco)


def _add(coco: dict[str, Any], folder: Path, scene: Scene, place: dict[str, int]) -> None:
    number, (height, width) = len(coco["images"]) + 1, scene.image.shape[:2]
    (folder / f"{number:04}.png").write_bytes(cv2.imencode(".png", scene.image)[1].tobytes())
    coco["images"].append({"id": number, "file_name": f"{number:04}.png", "width": width, "height": height} | place)
    for label, box in scene.objects:
        record = {"image_id": number, "category_id": label + 1, "bbox": box, "area": box[2] * box[3]}
        coco["annotations"].append({"id": len(coco["annotations"]) + 1, "iscrowd": 0} | record)
