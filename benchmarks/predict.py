"""`predict` from ONNX on 1080p video and on 12-megapixel photos, in turn with Ultralytics' own.

Drawing is off. Start-up is left out: the clock runs from the first result to the last. The photos keep their
labels, so they also show what reduced JPEGs and unpadded inputs cost in AP, at the weights' own image size.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import av
import cv2
import numpy as np
from measure import ANNOTATIONS, OURS, SHARED, coco_ap, export_peer, flags, measure, report

import detector

PHOTO = np.array([4000, 3000])
TIME_OURS = """import sys, time
from detector.config.settings import PredictSettings
from detector.commands.predict import predict
weights, source, out = sys.argv[1:]
marks = []
settings = PredictSettings(weights=weights, source=source, out=out, draw=False)
predict(settings, lambda _: marks.append(time.perf_counter()))
print(marks[-1] - marks[0])"""
TIME_ULTRALYTICS = """import sys, time
from ultralytics import YOLO
results = YOLO(sys.argv[1], task="detect").predict(sys.argv[2], stream=True, verbose=False)
marks = [time.perf_counter() for _ in results]
print(marks[-1] - marks[0])"""


def write_photos(labelled: Path, folder: Path) -> None:
    """100 stretched copies of a split's images, with their boxes. Grain gives them the sizes that cameras write."""
    folder.mkdir()
    coco = json.loads((labelled / ANNOTATIONS).read_bytes())
    images = []
    boxes = []
    grain = np.random.default_rng(0).integers(0, 8, (*PHOTO[::-1], 3), np.uint8)
    for number in range(100):
        image = coco["images"][number % len(coco["images"])]
        photo = cv2.resize(cv2.imread(str(labelled / image["file_name"])), PHOTO)
        cv2.imwrite(str(folder / f"{number}.jpg"), cv2.add(photo, grain), [cv2.IMWRITE_JPEG_QUALITY, 90])
        images.append({"id": number, "file_name": f"{number}.jpg", "width": photo.shape[1], "height": photo.shape[0]})
        gain = np.tile(PHOTO / (image["width"], image["height"]), 2)
        for box in (box for box in coco["annotations"] if box["image_id"] == image["id"]):
            x, y, width, height = (box["bbox"] * gain).tolist()
            stretched = {"bbox": [x, y, width, height], "area": width * height}
            boxes.append(box | stretched | {"id": len(boxes), "image_id": number})
    (folder / ANNOTATIONS).write_text(json.dumps(coco | {"images": images, "annotations": boxes}))


def write_video(pictures: list[Path], path: Path) -> None:
    """Five scenes of two seconds, each a slow pan."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast"})
        stream.width = 1920
        stream.height = 1080
        for number in range(300):
            scene = cv2.resize(cv2.imread(str(pictures[number // 60])), (2040, 1080))
            pan = 2 * (number % 60)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene[:, pan : pan + 1920].copy(), "bgr24")))
        container.mux(stream.encode())


def time_in_turn(theirs: Path, ours: Path, source: Path) -> dict[str, object]:
    commands = [TIME_ULTRALYTICS, theirs, source], [TIME_OURS, ours, source, source.with_name("out")]

    def seconds(command: list[object]) -> float:
        return float(measure([sys.executable, "-c", *command], source.with_name("log")).output.split()[-1])

    rounds = [list(map(seconds, commands)) for _ in range(3)]
    return {"seconds": rounds, "speed": median(their_time / our_time for their_time, our_time in rounds)}


def score(file: Path, labelled: Path, shortcuts: bool) -> float:
    results_file = file.with_suffix(".json")
    settings = flags(weights=file, data=labelled, rect=shortcuts, reduce_jpeg=shortcuts, save_predictions=results_file)
    measure([*OURS, "val", *settings], file.with_name("log"))
    return coco_ap(labelled / ANNOTATIONS, results_file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, required=True, help="a trained YOLO11n .pt")
    parser.add_argument("--weights", type=Path, required=True, help="our default model, trained on the split's classes")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--split", type=Path, default=SHARED / "bccd/valid", help="labelled JPEGs, as Roboflow's")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        photos = folder / "photos"
        video = folder / "video.mp4"
        write_photos(args.split, photos)
        write_video(sorted(args.split.glob("*.jpg")), video)
        theirs = export_peer(args.peer, folder, args.imgsz)
        ours = detector.export(weights=args.weights, out=folder / "ours.onnx", imgsz=args.imgsz).file
        times = {source.stem: time_in_turn(theirs, ours, source) for source in (video, photos)}
        as_trained = detector.export(weights=args.weights, out=folder / "as-trained.onnx").file
        ap = {
            name: {"default": score(as_trained, split, True), "square_and_unreduced": score(as_trained, split, False)}
            for name, split in {"photos": photos, "originals": args.split}.items()
        }
    report(times | {"ap": ap})


if __name__ == "__main__":
    main()
