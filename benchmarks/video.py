"""`predict` from ONNX at 640 px: its memory and time a frame on 300 frames and 3,000, and a frame memory's cost."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from measure import OURS, flags, measure, report

from detector.deploy.latency import measure_latency


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--against", type=Path, help="our weights with no frame memory, to time both at 640 px")
    args = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as name:
        files = [Path(name, "ours.onnx"), Path(name, "against.onnx")]
        for weights, file in zip(filter(None, (args.weights, args.against)), files, strict=False):
            measure([*OURS, "export", *flags(weights=weights, imgsz=640, out=file)], Path(name, "log"))
        for frames in (300, 3000):
            video = Path(name, f"{frames}.mp4")
            writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 480))
            for number in range(frames):
                image = np.full((480, 640, 3), 60, np.uint8)
                writer.write(cv2.circle(image, (3 * number % 640, 240), 80, (60, 200, 255), cv2.FILLED))
            writer.release()
            settings = flags(weights=files[0], source=video, draw=False, out=video.with_suffix(""))
            cost = measure([*OURS, "predict", *settings], Path(name, "log"))
            results[frames] = {"peak_mb": cost.peak_mb, "ms_a_frame": 1000 * cost.seconds / frames}
        if args.against:
            rounds = [measure_latency(files, None, rounds=50) for _ in range(3)]
            results["latency"] = {"ms": rounds, "ratio": median(ours / other for ours, other in rounds)}
    report(results)


if __name__ == "__main__":
    main()
