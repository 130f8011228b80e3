"""The default ONNX file's AP and count of boxes, as it is and with every tensor rounded to float16."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import onnx
from measure import HERE, SHARED, report

import detector

sys.path.append(str(HERE.parent))

from tests.deploy.half_precision import rounded_to_half


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, default=SHARED / "yolox" / "yolox_nano.pth", help="or an ONNX file")
    parser.add_argument("--data", type=Path, default=SHARED / "coco-slice")
    args = parser.parse_args()
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        exact = args.weights
        if exact.suffix != ".onnx":
            exact = detector.export(weights=args.weights, imgsz=640, out=Path(folder, "exact.onnx")).file
        rounded = Path(folder, "rounded.onnx")
        onnx.save(rounded_to_half(onnx.load(exact)), rounded)
        for name, file in {"fp32": exact, "rounded": rounded}.items():
            results = Path(folder, f"{name}.json")
            # With `rect`, NumPy would take the place of the file's own tail.
            ap = detector.validate(weights=file, data=args.data, rect=False, save_predictions=results).ap
            boxes = sum(detection["score"] >= 0.25 for detection in json.loads(results.read_text()))
            figures[name] = {"ap": ap, "boxes": boxes}
    report(figures)


if __name__ == "__main__":
    main()
