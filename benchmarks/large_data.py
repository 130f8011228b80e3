"""Load generated annotations of COCO's size and of a tenth of it, and watch loader workers' memory over an epoch."""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import psutil
from measure import OURS, measure, report

IMAGES, BOXES, SIDE = 118_000, 860_000, 32


def generate(path: Path, images: int, boxes: int) -> None:
    """Each box has a polygon of 28 points, which makes the file as large as COCO's."""
    random = np.random.default_rng(0)
    outline = json.dumps([(480 * random.random(56)).round(2).tolist()])
    with path.open("w") as file:
        listed = ({"id": i, "file_name": f"{i:012}.jpg", "width": 640, "height": 480} for i in range(images))
        file.write(f'{{"images": [{", ".join(map(json.dumps, listed))}], "annotations": [')
        for number, (x, y, w, h) in enumerate((4 + 230 * random.random((boxes, 4))).round(2)):
            file.write(
                f'{"," * bool(number)}{{"segmentation": {outline}, "area": {0.6 * w * h}, "iscrowd": 0, '
                f'"id": {number}, "category_id": {number % 80}, '
                f'"image_id": {number * 7919 % images}, "bbox": [{x}, {y}, {w}, {h}]}}'
            )
        file.write(f'], "categories": {json.dumps([{"id": i, "name": f"class {i}"} for i in range(80)])}}}')


def watch_workers(path: Path) -> None:
    """Print the workers' private memory at each tenth of an epoch. Every record points at one small picture."""
    from detector.config.recipe import Augmentation
    from detector.data.dataset import open_split
    from detector.data.records import texts
    from detector.data.sampling.augment import Sampler
    from detector.data.sampling.cache import ImageCache
    from detector.data.sampling.loader import Request, load_batches

    split, _ = open_split(path, labels_only=True)
    cv2.imwrite(str(picture := path.with_suffix(".jpg")), np.zeros((24, 32, 3), np.uint8))
    split = replace(split, images=replace(split.images, files=texts([str(picture)] * len(split))))
    sampler = Sampler(split, ImageCache(split.images, SIDE, 2**26), seed=0)
    mosaic = Augmentation(zoom=0, shift=0, hue=0, saturation=0, brightness=0, flip=0)
    requests = [Request(0, range(i, i + 64), SIDE, mosaic) for i in range(0, len(split), 64)]
    samples = []
    for number, _ in enumerate(load_batches(sampler, requests, workers=2, pin=False), 1):
        if number % (len(requests) // 10) == 0:
            samples.append(round(sum(p.memory_full_info().uss for p in psutil.Process().children()) / 1e6, 1))
    print(json.dumps(samples))


def main() -> None:
    results = {}
    with tempfile.TemporaryDirectory() as name:
        path, log = Path(name, "instances.json"), Path(name, "log")
        for label, part in (("tenth", 10), ("whole", 1)):
            generate(path, IMAGES // part, BOXES // part)
            cost = measure([*OURS, "check", "--data", path, "--labels-only", "--json"], log)
            counted = json.loads(cost.output)["splits"][0]["boxes"]
            results[label] = {"file_mb": path.stat().st_size / 1e6, "boxes": counted}
            results[label] |= {"seconds": cost.seconds, "peak_mb": cost.peak_mb}
        workers = json.loads(measure([sys.executable, __file__, path], log).output)
    growth = {key: results["whole"][key] / results["tenth"][key] for key in results["whole"]}
    report(results | {"growth": growth, "workers_private_mb": workers})


if __name__ == "__main__":
    watch_workers(Path(sys.argv[1])) if sys.argv[1:] else main()
