"""Which classes the noise between seeds comes from, in the finished runs of a study or a search."""

import argparse
import json
from pathlib import Path

import numpy as np

from detector.data.dataset import open_split
from detector.evaluation.matching import count_objects


def deviations(folders: list[Path], names: list[str]) -> np.ndarray:
    """[runs, classes]: each AP less its variant's mean, scaled so that the squares sum to the pooled variance."""
    variants = []
    # A search's screening runs are scored on other images, and have no seed 0.
    for first_run in (run for folder in folders for run in sorted(folder.glob("runs/*/seed0"))):
        results = [json.loads(file.read_text()) for file in sorted(first_run.parent.glob("seed*/result.json"))]
        ap = np.array([[100 * result["per_class"][name] for name in names] for result in results])
        variants.append(ap - ap.mean(0))
    runs = np.concatenate(variants)
    return runs / np.sqrt(len(runs) - len(variants))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rare", type=int, default=2, help="how many classes count as rare")
    args = parser.parse_args()
    split, classes = open_split(args.data, "val", labels_only=True)
    boxes = count_objects(split, len(classes))
    rarest_first = [label for label in np.argsort(boxes, kind="stable") if boxes[label]]
    names = [classes[label].name for label in rarest_first]
    boxes = boxes[rarest_first]

    by_class = deviations(args.folders, names)
    overall = by_class.mean(1)
    shares = overall @ by_class / len(names) / (overall @ overall)  # covariances with mAP, which sum to its variance
    for name, count, column, share in zip(names, boxes.tolist(), by_class.T, shares, strict=True):
        print(json.dumps({"class": name, "boxes": count, "sd": np.linalg.norm(column), "share_of_variance": share}))
    summary = {
        "runs": len(by_class),
        "sd": np.linalg.norm(overall),
        "rare_share_of_boxes": boxes[: args.rare].sum() / boxes.sum(),
        "rare_share_of_variance": shares[: args.rare].sum(),
        "sd_without_rare": np.linalg.norm(by_class[:, args.rare :].mean(1)),
        "sd_weighted_by_boxes": np.linalg.norm(by_class @ boxes / boxes.sum()),
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
