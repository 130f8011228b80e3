"""Peak memory of `detector val` on 20,000 images with 1,200 classes, and of `predict` on 16 photos of 8000x6000."""

import argparse
import json
import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from measure import OURS, coco_ap, flags, measure, report

CLASSES = 1200


def write_scoring_case(folder: Path, images: int, guesses: int) -> None:
    """Each image has three objects, a near hit for each, and `guesses` detections in all."""
    draw = random.Random(0)

    def record(image: int) -> dict[str, Any]:
        box = [draw.randrange(400), draw.randrange(300), draw.randrange(10, 200), draw.randrange(10, 150)]
        return {"image_id": image, "category_id": draw.randint(1, CLASSES), "bbox": box}

    def nudged(box: dict[str, Any]) -> dict[str, Any]:
        return box | {"bbox": [side + 4 * draw.random() for side in box["bbox"]]}

    objects = [record(image) for image in range(images) for _ in range(3)]
    truth = {
        "info": {},
        "images": [{"id": image, "file_name": f"{image}.jpg", "width": 640, "height": 480} for image in range(images)],
        "categories": [{"id": number, "name": f"class {number}"} for number in range(1, CLASSES + 1)],
        "annotations": [
            box | {"id": number, "area": box["bbox"][2] * box["bbox"][3], "iscrowd": 0}
            for number, box in enumerate(objects, 1)
        ],
    }
    hits = [nudged(box) for box in objects]
    misses = [record(image) for image in range(images) for _ in range(guesses - 3)]
    results = [hit | {"score": draw.random()} for hit in hits]
    results += [miss | {"score": draw.random() ** 8} for miss in misses]
    (folder / "truth.json").write_text(json.dumps(truth))
    (folder / "results.json").write_text(json.dumps(results))


def write_photos(folder: Path) -> None:
    import cv2
    import numpy as np

    folder.mkdir()
    coarse = np.random.default_rng(0).integers(0, 255, (60, 80, 3), np.uint8)
    jpeg = cv2.imencode(".jpg", cv2.resize(coarse, (8000, 6000)))[1].tobytes()
    for number in range(16):
        (folder / f"{number}.jpg").write_bytes(jpeg)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, nargs="*", default=[], help="each is measured on the photos")
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--guesses", type=int, default=100, help="detections an image")
    parser.add_argument("--pycocotools", action="store_true", help="compare the AP; it needs far more memory")
    options = parser.parse_args()
    results = {}
    # A child's peak memory starts from its parent's, so another process makes the inputs.
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1) as maker:
        folder = Path(name)
        truth = folder / "truth.json"
        predictions = folder / "results.json"
        maker.submit(write_scoring_case, folder, options.images, options.guesses).result()
        val = [*OURS, "val", *flags(data=truth, predictions=predictions, out=folder / "scores"), "--json"]
        cost = measure(val, folder / "log")
        results["val"] = {"peak_mb": cost.peak_mb, "seconds": cost.seconds, "ap": 100 * json.loads(cost.output)["ap"]}
        if options.pycocotools:
            results["val"]["pycocotools_ap"] = maker.submit(coco_ap, truth, predictions).result()

        maker.submit(write_photos, folder / "photos").result()
        for weights in options.weights:
            predict = [*OURS, "predict", *flags(weights=weights, source=folder / "photos", out=folder / "drawn")]
            cost = measure(predict, folder / "log")
            results[f"predict {weights.name}"] = {"peak_mb": cost.peak_mb, "seconds": cost.seconds}
    report(results)


if __name__ == "__main__":
    main()
