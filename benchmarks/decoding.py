"""AP and AP50 of trained weights under each way of removing duplicate boxes, scored by pycocotools."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from measure import ANNOTATIONS, SHARED, coco_scores, report
from torchvision.ops import batched_nms, box_convert

from detector.data.dataset import open_split
from detector.evaluation.detections import Detections, detect_split
from detector.evaluation.results import write_results
from detector.inference.pipeline import Pipeline
from detector.inference.torch_engine import TorchEngine
from detector.weights.loading import open_weights


def after_nms(detections: Detections, iou: float) -> Detections:
    """Class-wise, in each image."""
    boxes = box_convert(torch.tensor(detections.xywh), "xywh", "xyxy")
    groups = torch.tensor(detections.images * (detections.labels.max() + 1) + detections.labels)
    kept = batched_nms(boxes, torch.tensor(detections.scores), groups, iou)
    return detections.take(np.sort(kept.numpy()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, required=True, help="weights with both branches of the head")
    parser.add_argument("--data", type=Path, default=SHARED / "aquarium", help="a data set in Roboflow's layout")
    args = parser.parse_args()
    checkpoint = open_weights(args.weights)
    split, classes = open_split(str(args.data), "val")

    def detect(**options: object) -> Detections:
        changed = replace(checkpoint, card=checkpoint.card.with_options(**options))
        pipeline = Pipeline(TorchEngine(changed, torch.device("cpu")))
        return detect_split(pipeline, split, classes)

    ways = {"default": detect()}
    ways["default, then NMS at 0.7"] = after_nms(ways["default"], 0.7)
    for iou in (0.5, 0.6, 0.7):
        ways[f"one2many, NMS at {iou}"] = detect(nms=True, iou=iou, voters=0)
    ways["one2one"] = detect(nms=False)

    scores = {}
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, detections) in enumerate(ways.items()):
            file = Path(folder, f"{number}.json")
            write_results(file, detections, split, classes)
            ap, ap50 = coco_scores(args.data / "valid" / ANNOTATIONS, file)
            scores[name] = {"ap": ap, "ap50": ap50}
    report(scores)


if __name__ == "__main__":
    main()
