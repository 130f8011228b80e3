"""Run the peer, Ultralytics with a tuned YOLO26n or with given weights, in a process of its own.

The other benchmarks call this script. It reads COCO JSON with the standard library, so that no fault in our reader
can reach the peer's figures.
"""

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

ANNOTATIONS = "_annotations.coco.json"


def category_ids(data: Path) -> dict[int, str]:
    """The categories that have training boxes, which leaves out Roboflow's parent."""
    coco = json.loads((data / "train" / ANNOTATIONS).read_bytes())
    used = {box["category_id"] for box in coco["annotations"]}
    names = {category["id"]: category["name"] for category in coco["categories"]}
    return {key: names[key] for key in sorted(used)}


def convert(data: Path, out: Path) -> None:
    """Write a Roboflow-layout data set as the peer's text labels, with links to the images."""
    categories = category_ids(data)
    index = {category: i for i, category in enumerate(categories)}
    for split in ("train", "valid"):
        coco = json.loads((data / split / ANNOTATIONS).read_bytes())
        images = {image["id"]: image for image in coco["images"]}
        lines: dict[int, list[str]] = {key: [] for key in images}
        for box in coco["annotations"]:
            x, y, w, h = box["bbox"]
            width = images[box["image_id"]]["width"]
            height = images[box["image_id"]]["height"]
            if w > 0 and h > 0 and not box.get("iscrowd"):
                fractions = ((x + w / 2) / width, (y + h / 2) / height, w / width, h / height)
                lines[box["image_id"]].append(" ".join(map(str, (index[box["category_id"]], *fractions))))
        for folder in ("images", "labels"):
            (out / folder / split).mkdir(parents=True, exist_ok=True)
        for key, image in images.items():
            link = out / "images" / split / image["file_name"]
            link.unlink(missing_ok=True)
            link.symlink_to((data / split / image["file_name"]).resolve())
            (out / "labels" / split / f"{link.stem}.txt").write_text("\n".join(lines[key]))
    spec = {"path": str(out.resolve()), "train": "images/train", "val": "images/valid", "names": [*categories.values()]}
    (out / "data.yaml").write_text(json.dumps(spec))


def train(args: argparse.Namespace) -> None:
    """Train with no validation at all, and write each epoch's seconds to `epochs.json`."""
    import torch

    from detector.runtime.hardware import fast_dtype

    threads = torch.get_num_threads()
    if args.device == "cpu" and fast_dtype(torch.device("cpu")) != torch.bfloat16:
        torch.Tensor.bfloat16 = torch.Tensor.float  # spare the peer emulated bf16

    from ultralytics import YOLO
    from ultralytics.models.yolo.detect import DetectionTrainer

    class Unvalidated(DetectionTrainer):
        def validate(self) -> tuple[dict[str, float], float]:
            return {}, 0.0

        def final_eval(self) -> None:
            """The peer validates at the end even with `val=False`; our timed runs do not."""

    marks: list[float] = []
    seconds: list[float] = []

    def end_epoch(_: Any) -> None:
        if args.device != "cpu":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - marks[-1])

    # From scratch, MuSGD does far better in a short run. From trained weights, the optimizer is left on `auto`.
    optimizer = {} if args.weights else {"optimizer": "MuSGD", "lr0": 0.01}
    model = YOLO(args.weights or "yolo26n.yaml")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))
    model.add_callback("on_train_epoch_start", lambda _: marks.append(time.perf_counter()))
    model.add_callback("on_train_epoch_end", end_epoch)
    model.train(
        trainer=Unvalidated,
        data=str(args.data),
        epochs=args.epochs,
        imgsz=args.imgsz,
        batch=args.batch,
        seed=args.seed,
        device="0" if args.device == "cuda" else args.device,
        close_mosaic=args.close_mosaic,
        fliplr=args.fliplr,
        nbs=16,
        cache="ram",
        val=False,
        plots=False,
        deterministic=args.device == "cpu",
        project=str(args.out.resolve().parent),
        name=args.out.name,
        exist_ok=True,
        **optimizer,
    )
    (args.out / "epochs.json").write_text(json.dumps(seconds))


def predict(args: argparse.Namespace) -> None:
    """Write the peer's detections on the validation split as a COCO results list."""
    from ultralytics import YOLO

    model = YOLO(args.weights)
    categories = [*category_ids(args.data)]
    head = {} if args.head == "nms" else {"nms": False}
    results = []
    for image in json.loads((args.data / "valid" / ANNOTATIONS).read_bytes())["images"]:
        path = args.data / "valid" / image["file_name"]
        predicted = model.predict(path, imgsz=args.imgsz, conf=0.001, rect=not args.square, verbose=False, **head)
        for x0, y0, x1, y1, score, label in predicted[0].boxes.data.tolist():
            box = [x0, y0, x1 - x0, y1 - y0]
            results.append(
                {"image_id": image["id"], "category_id": categories[int(label)], "bbox": box, "score": score}
            )
    args.out.write_text(json.dumps(results))


def export(args: argparse.Namespace) -> None:
    """Export to ONNX with no NMS in the file, beside the weights."""
    from ultralytics import YOLO

    YOLO(args.weights).export(format="onnx", imgsz=args.imgsz, nms=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["convert", "train", "predict", "export"])
    for name in ("data", "out", "weights"):
        parser.add_argument(f"--{name}", type=Path)
    for name, default in {"epochs": 50, "imgsz": 320, "batch": 16, "seed": 0, "close-mosaic": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--fliplr", type=float, default=0.5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--head", choices=["nms", "nms-free"], default="nms-free")
    parser.add_argument("--square", action="store_true", help="pad to a square, as an ONNX file does")
    args = parser.parse_args()
    if args.action == "convert":
        convert(args.data, args.out)
    else:
        {"train": train, "predict": predict, "export": export}[args.action](args)


if __name__ == "__main__":
    main()
