"""AP and AP50 of trained weights under each way of removing duplicate boxes, scored by pycocotools."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from measure import SHARED, coco_scores, report
from torchvision.ops import batched_nms, box_convert

from detector.data.dataset import open_split
from detector.evaluation.detections import Detections, detect_split
from detector.evaluation.results import write_results
from detector.inference.pipeline import Pipeline
from detector.inference.torch_engine import TorchEngine
from detector.weights.loading import open_weights


def after_nms(found: Detections, iou: float) -> Detections:
    """Class-wise, in each image."""
    boxes = box_convert(torch.tensor(found.xywh), "xywh", "xyxy")
    groups = torch.tensor(found.images * (found.labels.max() + 1) + found.labels)
    return found.take(np.sort(batched_nms(boxes, torch.tensor(found.scores), groups, iou).numpy()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=SHARED / "aquarium", help="a data set in Roboflow's layout")
    args = parser.parse_args()
    checkpoint, (split, classes) = open_weights(args.weights), open_split(str(args.data), "val")

    def detect(**changes: object) -> Detections:
        changed = replace(checkpoint, card=checkpoint.card.with_options(**changes))
        return detect_split(Pipeline(TorchEngine(changed, torch.device("cpu"))), split, classes)

    outputs = {"default": detect()}
    outputs["default, then NMS at 0.7"] = after_nms(outputs["default"], 0.7)
    outputs |= {f"one2many, NMS at {iou}": detect(nms=True, iou=iou, voters=0) for iou in (0.5, 0.6, 0.7)}
    outputs["one2one"] = detect(nms=False)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, found in outputs.items():
            write_results(file := Path(folder, "results.json"), found, split, classes)
            ap, ap50 = coco_scores(args.data / "valid" / "_annotations.coco.json", file)
            results[name] = {"ap": ap, "ap50": ap50}
    report(results)


if __name__ == "__main__":
    main()
