"""Score an ONNX file as `docs/example.py` runs it: python benchmarks/plain_client.py FILE SPLIT_FOLDER

Nothing of the package is imported. pycocotools gives the AP, and its matches give the F1 at IoU 0.5.
"""

import contextlib
import functools
import io
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

EXAMPLE = Path(__file__).parent.parent / "docs/example.py"


def run_example(model: str, image: Path) -> dict[str, Any]:
    """The script's variables, as it prints only rounded figures."""
    sys.argv = [str(EXAMPLE), model, str(image), "0.001"]
    return runpy.run_path(str(EXAMPLE))


def evaluate(model: str, folder: Path) -> dict[str, float]:
    coco = COCO(folder / "_annotations.coco.json")
    for annotation in coco.dataset["annotations"]:
        annotation["id"] += 1  # it takes id 0 for "unmatched"
    coco.createIndex()
    ids = {category["name"]: category["id"] for category in coco.dataset["categories"]}
    results = []
    for image in coco.dataset["images"]:
        ran = run_example(model, folder / image["file_name"])
        for (x0, y0, x1, y1), (score, label) in zip(ran["boxes"].tolist(), ran["rows"][:, 4:].tolist(), strict=True):
            category = ids[ran["names"][int(label)]]
            results.append(
                {"image_id": image["id"], "category_id": category, "bbox": [x0, y0, x1 - x0, y1 - y0], "score": score}
            )
    evaluator = COCOeval(coco, coco.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()

    matches = [row for row in evaluator.evalImgs if row and row["aRng"] == evaluator.params.areaRng[0]]
    scores = np.concatenate([row["dtScores"] for row in matches])
    hits = np.concatenate([row["dtMatches"][0] > 0 for row in matches])
    objects = sum(len(row["gtIds"]) for row in matches)

    def f1(is_kept: np.ndarray) -> float:
        return float(2 * hits[is_kept].sum() / (is_kept.sum() + objects))

    lowest_kept = max(sorted(scores[hits], reverse=True), key=lambda conf: f1(scores >= conf))
    highest_dropped = max(scores[scores < lowest_kept], default=lowest_kept)
    stored = ran["card"]["thresholds"]
    by_id = {ids[name]: conf for name, conf in stored["by_class"].items()}
    lowest = np.concatenate(
        [[by_id.get(row["category_id"], stored["overall"])] * len(row["dtScores"]) for row in matches]
    )
    return {
        "ap": float(evaluator.stats[0]),
        "conf": float(lowest_kept + highest_dropped) / 2,
        "f1_at_0.25": f1(scores >= 0.25),
        "f1_at_the_overall_threshold": f1(scores >= stored["overall"]),
        "f1_by_class": f1(scores >= lowest),
    }


def main() -> None:
    model, folder = sys.argv[1:]
    open_session = onnxruntime.InferenceSession
    opened_once = functools.cache(lambda path: open_session(path, providers=["CPUExecutionProvider"]))
    onnxruntime.InferenceSession = lambda path, **_: opened_once(path)
    with contextlib.redirect_stdout(io.StringIO()):
        figures = evaluate(model, Path(folder))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
