"""Check every detection YAML of YOLOv8, YOLO11, YOLO12 and YOLO26 that the installed Ultralytics ships, and one with
CBAM added. Run from the repository's root, with the `peer` extra:

    python -m benchmarks.ultralytics_models --scales n s

Each must build here with Ultralytics' parameters. A checkpoint of it, with random weights and real BatchNorm
statistics, must give Ultralytics' outputs at every anchor, and its detections both here and from our ONNX file.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import ultralytics
import yaml

import detector
from detector.data.demo import generate
from detector.model.architecture import Architecture
from detector.model.builder import build
from detector.model.spec import read_model
from detector.weights.loading import open_weights
from tests.ultralytics_files import (
    assert_same_detections,
    assert_same_outputs,
    insert_row,
    live_file,
    their_detections,
    their_yaml,
)

IMGSZ = 128


def detection_yamls(scale: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for family in ("v8", "11", "12", "26"):
        for path in sorted((Path(ultralytics.__file__).parent / "cfg" / "models" / family).glob("*.yaml")):
            if yaml.safe_load(path.read_text())["head"][-1][2] == "Detect":
                name = re.sub(r"\d+", rf"\g<0>{scale}", path.name, count=1)
                yield name, their_yaml(name)
    yield f"yolo11{scale}-cbam.yaml", insert_row(their_yaml(f"yolo11{scale}.yaml"), 4, [-1, 1, "CBAM", [512]])


def check(name: str, values: dict[str, Any], folder: Path, image: Path, onnx: bool) -> int:
    """Returns the number of parameters, less the DFL layer's, which are constants."""
    weights = folder / Path(name).with_suffix(".pt")
    theirs = live_file(values, weights, IMGSZ)
    (folder / name).write_text(yaml.safe_dump(values, sort_keys=False))
    model = read_model(folder / name)
    ours = build(Architecture(spec=model.spec, scale=str(model.scale)), len(theirs.names))
    their_shapes = [weight.shape for key, weight in theirs.named_parameters() if ".dfl." not in key]
    assert sorted(weight.shape for weight in ours.parameters()) == sorted(their_shapes)

    assert_same_outputs(theirs, open_weights(weights).model(), torch.rand(1, 3, IMGSZ, IMGSZ))
    expected = their_detections(weights, image, IMGSZ)
    files = [weights, detector.export(weights=weights).file] if onnx else [weights]
    for file in files:
        assert_same_detections(detector.load(file).predict(image, conf=1e-5)[0].detections, expected)
        Path(file).unlink()
    return sum(weight.numel() for weight in ours.parameters())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scales", nargs="+", default=["n", "s"])
    parser.add_argument("--only", default="", help="a pattern that the names must hold")
    parser.add_argument("--onnx", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    failures = 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        generate(folder / "data", {"valid": 2})
        for scale in arguments.scales:
            for name, values in detection_yamls(scale):
                if not re.search(arguments.only, name):
                    continue
                torch.manual_seed(0)
                try:
                    parameters = check(name, values, folder, folder / "data/valid/0001.png", arguments.onnx)
                    print(f"{name}: agrees, with {parameters:,} parameters", flush=True)
                except AssertionError as error:
                    failures += 1
                    print(f"{name}: DIFFERS {error}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
