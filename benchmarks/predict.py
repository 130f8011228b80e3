"""`predict` from ONNX at 640 px on 1080p video and on 12-megapixel photos, in turn with Ultralytics' own.

Drawing is off. Start-up is left out: the clock runs from the first result to the last.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import av
import cv2
import numpy as np
from measure import PEER, SHARED, flags, measure, report

import detector

OURS = """import sys, time
from detector.config.settings import PredictSettings
from detector.inference.predict import predict
weights, source, out = sys.argv[1:]
marks = []
settings = PredictSettings(weights=weights, source=source, out=out, draw=False)
predict(settings, lambda _: marks.append(time.perf_counter()))
print(marks[-1] - marks[0])"""
ULTRALYTICS = """import sys, time
from ultralytics import YOLO
results = YOLO(sys.argv[1], task="detect").predict(sys.argv[2], stream=True, verbose=False)
marks = [time.perf_counter() for _ in results]
print(marks[-1] - marks[0])"""


def write_sources(pictures: list[Path], folder: Path) -> None:
    """Grain gives the files the sizes that cameras write."""
    (folder / "photos").mkdir()
    grain = np.random.default_rng(0).integers(0, 8, (3000, 4000, 3), np.uint8)
    for number in range(100):
        photo = cv2.resize(cv2.imread(str(pictures[number % len(pictures)])), (4000, 3000))
        cv2.imwrite(str(folder / f"photos/{number}.jpg"), cv2.add(photo, grain), [cv2.IMWRITE_JPEG_QUALITY, 90])
    with av.open(str(folder / "video.mp4"), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast"})
        stream.width, stream.height = 1920, 1080
        for number in range(300):
            scene, pan = cv2.resize(cv2.imread(str(pictures[number // 60])), (2040, 1080)), 2 * (number % 60)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene[:, pan : pan + 1920].copy(), "bgr24")))
        container.mux(stream.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, required=True, help="a YOLO26n .pt")
    parser.add_argument("--weights", type=Path, required=True, help="our default model, with the same classes")
    parser.add_argument("--pictures", type=Path, default=SHARED / "bccd/valid", help="JPEGs to make the sources from")
    args, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as name:
        folder, log = Path(name), Path(name, "log")
        write_sources(sorted(args.pictures.glob("*.jpg")), folder)
        measure([*PEER, "export", *flags(weights=shutil.copy(args.peer, folder / "theirs.pt"), imgsz=640)], log)
        ours = detector.export(weights=args.weights, out=folder / "ours.onnx", imgsz=640).file
        for source in ("video.mp4", "photos"):
            commands = (
                [ULTRALYTICS, folder / "theirs.onnx", folder / source],
                [OURS, ours, folder / source, folder / "o"],
            )
            rounds = [
                [float(measure([sys.executable, "-c", *own], log).output.split()[-1]) for own in commands]
                for _ in range(3)
            ]
            results[source] = {"seconds": rounds, "speed": median(theirs / own for theirs, own in rounds)}
    report(results)


if __name__ == "__main__":
    main()
