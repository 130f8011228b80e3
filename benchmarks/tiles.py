"""AP on 4x4 montages of a data set's images, against the images themselves. Comparing with SAHI needs `sahi`."""

import argparse
import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from measure import ANNOTATIONS, SHARED, coco_ap, report

import detector


def write_montages(split: Path, out: Path) -> None:
    """The images must all have one size. Spare places stay grey."""
    coco = json.loads((split / ANNOTATIONS).read_bytes())
    images = []
    boxes = []
    width = coco["images"][0]["width"]
    height = coco["images"][0]["height"]
    out.mkdir(parents=True, exist_ok=True)
    for first in range(0, len(coco["images"]), 16):
        montage = np.full((4 * height, 4 * width, 3), 114, np.uint8)
        for place, image in enumerate(coco["images"][first : first + 16]):
            x = place % 4 * width
            y = place // 4 * height
            montage[y : y + height, x : x + width] = cv2.imread(str(split / image["file_name"]))
            for box in (box for box in coco["annotations"] if box["image_id"] == image["id"]):
                boxes.append(box | {"image_id": first, "bbox": np.add(box["bbox"], [x, y, 0, 0]).tolist()})
        cv2.imwrite(str(out / f"{first}.png"), montage)
        images.append({"id": first, "file_name": f"{first}.png", "width": 4 * width, "height": 4 * height})
    (out / ANNOTATIONS).write_text(json.dumps(coco | {"images": images, "annotations": boxes}))


def scored(weights: Path, data: Path, out: Path, **settings: Any) -> float:
    """COCO's cap of 100 detections an image would bind on a montage."""
    return 100 * detector.validate(weights=weights, data=data, max_det=1600, save_predictions=out, **settings).ap


def merged_by_sahi(weights: Path, data: Path, tile: int, out: Path) -> dict[str, float]:
    """On our own tiles, with and without the whole image, which SAHI adds by default."""
    from sahi.postprocess.combine import GreedyNMMPostprocess, NMSPostprocess
    from sahi.prediction import ObjectPrediction

    from detector.preprocess.tiles import tile_windows

    model = detector.load(weights)
    views_by_image = {}
    for image in json.loads((data / "valid" / ANNOTATIONS).read_bytes())["images"]:
        pixels = cv2.imread(str(data / "valid" / image["file_name"]))
        windows = [*tile_windows(pixels.shape[:2], tile), (0, 0, image["width"], image["height"])]
        views = model.predict([pixels[y0:y1, x0:x1] for x0, y0, x1, y1 in windows], 0.01, bgr=True, tile=0)
        views_by_image[image["id"]] = list(zip(windows, views, strict=True))

    def objects(views: list[Any]) -> list[Any]:
        predictions = []
        for window, view in views:
            for detection in view.detections:
                box = np.add(detection.box, [*window[:2]] * 2).tolist()
                if box[2] > box[0] and box[3] > box[1]:
                    predictions.append(
                        ObjectPrediction(box, detection.category_id, detection.name, score=detection.score)
                    )
        return predictions

    scores = {}
    for name, (merge, last) in {
        "default": (GreedyNMMPostprocess(0.5, "IOS", False), None),
        "default_tiles_only": (GreedyNMMPostprocess(0.5, "IOS", False), -1),
        "nms_ios_tiles_only": (NMSPostprocess(0.5, "IOS", False), -1),
        "nms_iou_tiles_only": (NMSPostprocess(0.5, "IOU", False), -1),
    }.items():
        results = []
        for image_id, views in views_by_image.items():
            for merged in merge(objects(views[:last])):
                record = {"image_id": image_id, "category_id": merged.category.id}
                results.append(record | {"bbox": merged.bbox.to_xywh(), "score": merged.score.value})
        out.write_text(json.dumps(results, default=float))
        scores[name] = 100 * detector.validate(predictions=out, data=data, max_det=1600).ap
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, required=True, help="trained on the images themselves")
    parser.add_argument("--data", type=Path, default=SHARED / "bccd")
    parser.add_argument("--out", type=Path, default=Path("runs/tiles"))
    parser.add_argument("--tile", type=int, default=640)
    parser.add_argument("--sahi", action="store_true")
    parser.add_argument("--epochs", type=int, help="also train on the montages for this long, at 320 px")
    args = parser.parse_args()
    montages = args.out / "montages"
    results_file = args.out / "results.json"
    for split in ("train", "valid"):
        write_montages(args.data / split, montages / split)
    scored(args.weights, args.data, results_file)
    results: dict[str, Any] = {"singly": coco_ap(args.data / "valid" / ANNOTATIONS, results_file)}
    results["whole"] = scored(args.weights, montages, results_file)
    results["tiled"] = scored(args.weights, montages, results_file, tile=args.tile)
    if args.sahi:
        results["sahi"] = merged_by_sahi(args.weights, montages, args.tile, results_file)
    if args.epochs:
        settings = {"tile": args.tile, "imgsz": 320, "epochs": args.epochs, "val_every": 0, "resume": True}
        run = detector.train(data=montages, out=args.out / f"run-{args.epochs}", **settings)
        results["trained_on_tiles"] = scored(run.last, montages, results_file)
    report(results)


if __name__ == "__main__":
    main()
