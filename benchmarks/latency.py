"""The peer's ONNX export and ours at 640 px and batch 1, timed in turn in ONNX Runtime: three rounds."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measure import SHARED, export_peer, report

import detector
from detector.deploy.latency import measure_latency


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, required=True, help="a YOLO26 .pt, which both systems export")
    parser.add_argument("--weights", type=Path, required=True, help="our default model, with the same classes")
    parser.add_argument("--data", type=Path, default=SHARED / "bccd", help="to calibrate INT8 on")
    parser.add_argument("--edge", type=Path, help="the edge model, with the same classes")
    args = parser.parse_args()

    exports = {
        "yolo26": {"weights": args.peer},
        "default": {"weights": args.weights},
        "default_int8": {"weights": args.weights, "precision": "int8", "data": args.data},
    }
    if args.edge:
        exports["edge_int8"] = {"weights": args.edge, "precision": "int8", "data": args.data}
    with tempfile.TemporaryDirectory() as folder:
        files = {"peer": export_peer(args.peer, Path(folder))}
        for name, settings in exports.items():
            files[name] = detector.export(out=Path(folder, f"ours_{name}.onnx"), imgsz=640, **settings).file
        rounds = [measure_latency(list(files.values()), (640, 640), rounds=50) for _ in range(3)]

    milliseconds = dict(zip(files, np.transpose(rounds), strict=True))
    speeds = {name: np.median(milliseconds["peer"] / times) for name, times in milliseconds.items()}
    report({"ms": {name: times.tolist() for name, times in milliseconds.items()}, "speed": speeds})


if __name__ == "__main__":
    main()
