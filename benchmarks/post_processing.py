"""The fraction of the default file's latency that top-k, NMS and box voting take, on real images and one thread.

The `raw` layout is the same network and decoding without them. Both files are timed in turn on each image.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measure import SHARED, report

import detector
from detector.data.dataset import open_split
from detector.deploy.latency import time_files
from detector.preprocess.letterbox import letterbox

IMAGES = 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=SHARED / "aquarium", help="what the weights were trained on")
    parser.add_argument("--imgsz", type=int, default=320)
    args = parser.parse_args()

    split, _ = open_split(args.data, "val")
    size = args.imgsz, args.imgsz
    positions = np.random.default_rng(0).permutation(len(split))[:IMAGES]
    milliseconds = []
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "detections.onnx"), Path(folder, "raw.onnx")]
        for file in files:
            detector.export(weights=args.weights, out=file, layout=file.stem, nms=True, imgsz=args.imgsz)
        for position in positions.tolist():
            canvas, _ = letterbox(split.images.read(position), size)
            timings = time_files(files, size, rounds=15, threads=1, images=canvas[None])
            milliseconds.append([timing.ms for timing in timings])
    whole, network = np.mean(milliseconds, axis=0).tolist()
    report({"whole_ms": whole, "network_ms": network, "fraction": 1 - network / whole})


if __name__ == "__main__":
    main()
