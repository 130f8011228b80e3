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
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours = {
            "yolo26": {"weights": args.peer},
            "default": {"weights": args.weights},
            "default_int8": {"weights": args.weights, "precision": "int8", "data": args.data},
        }
        if args.edge:
            ours["edge_int8"] = {"weights": args.edge, "precision": "int8", "data": args.data}
        files = {"peer": export_peer(args.peer, folder)}
        files |= {key: detector.export(out=folder / f"{key}.onnx", imgsz=640, **own).file for key, own in ours.items()}
        rounds = np.array([measure_latency(list(files.values()), (640, 640), rounds=50) for _ in range(3)])
    speeds = np.median(rounds[:, :1] / rounds, axis=0)
    report({"ms": dict(zip(files, rounds.T.tolist(), strict=True)), "speed": dict(zip(files, speeds, strict=True))})


if __name__ == "__main__":
    main()
