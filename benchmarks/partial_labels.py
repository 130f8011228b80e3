"""Train on two halves of `safety` that label different classes: as two sources, and merged plainly.

Each run chooses its thresholds on validation labels that are cut in the same way, and is scored on the full ones.
A run that is finished is not made again, and one that was cut short is resumed.
"""

import argparse
import json
import shutil
from pathlib import Path
from statistics import fmean
from typing import Any

from measure import ANNOTATIONS, SHARED, report

import detector

SAFETY = SHARED / "safety"
HALVES = {"helmets": {"helmet", "no-helmet", "person"}, "vests": {"vest", "no-vest", "person"}}
EPOCHS = 15


def cut(folder: Path) -> dict[str, list[Path]]:
    """The data of each way to train. The halves take turns over the images."""
    for split in ("train", "valid"):
        whole = json.loads((SAFETY / split / ANNOTATIONS).read_bytes())
        merged = whole | {"annotations": []}
        for turn, (name, labelled) in enumerate(HALVES.items()):
            half = _with_only(whole, whole["images"][turn::2], labelled)
            merged["annotations"] += half["annotations"]
            _write(half, folder / name / split)
        _write(merged, folder / "merged" / split)
    return {"sources": [folder / name for name in HALVES], "merged": [folder / "merged"], "full": [SAFETY]}


def _with_only(coco: dict[str, Any], images: list[dict[str, Any]], names: set[str]) -> dict[str, Any]:
    categories = [category for category in coco["categories"] if category["name"] in names]
    image_ids = {image["id"] for image in images}
    category_ids = {category["id"] for category in categories}
    boxes = [box for box in coco["annotations"] if box["image_id"] in image_ids and box["category_id"] in category_ids]
    return {"images": images, "categories": categories, "annotations": boxes}


def _write(coco: dict[str, Any], folder: Path) -> None:
    if (folder / ANNOTATIONS).exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    for image in coco["images"]:
        shutil.copy(SAFETY / folder.name / image["file_name"], folder)
    (folder / ANNOTATIONS).write_text(json.dumps(coco))


def scores_of(data: list[Path], seed: int, out: Path) -> dict[str, float]:
    if not (out / "scores.json").exists():
        given = {"imgsz": 320, "epochs": EPOCHS, "val_every": EPOCHS, "export": False, "seed": seed}
        resume = (out / "run.json").exists()
        detector.train(data=data if len(data) > 1 else data[0], out=out, resume=resume, **given)
    scores = detector.validate(weights=out / "best.safetensors", data=SAFETY)
    overall = {name: getattr(scores, name) for name in ("ap", "ap50", "precision", "recall")}
    return overall | {f"ap of {row.name}": row.ap for row in scores.per_class}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/partial-labels"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--ways", nargs="+", default=["sources", "merged", "full"])
    args = parser.parse_args()
    data = cut(args.out / "data")
    results = {}
    for way in args.ways:
        runs = [scores_of(data[way], seed, args.out / f"{way}-{seed}") for seed in args.seeds]
        results[way] = {"mean": {name: fmean(run[name] for run in runs) for name in runs[0]}, "seeds": runs}
    report(results)


if __name__ == "__main__":
    main()
