"""Score each layout in the runtimes that it is for, beside its score in ONNX Runtime with the same post-processing.

OpenVINO and Ultralytics run in this environment. OpenCV 4, ncnn and yolonnx run in the one that `--clients` names.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.config.export_settings import ExportSettings, Layout
from detector.data.dataset import open_split
from detector.deploy.export import build_export, plan_export
from detector.deploy.tracing import Tracer
from detector.evaluation.detections import from_table
from detector.evaluation.scores import score
from detector.inference.onnx_engine import make_feed, open_session, read_header
from detector.inference.onnx_layouts import as_anchors
from detector.ops.boxes import iou
from detector.postprocess.arrays import best_rows
from detector.postprocess.candidates import LOWEST_SCORE
from detector.preprocess.letterbox import letterbox

MAX_LOSS = 0.005  # of AP
MIN_FOUND = 0.9  # of our confident boxes
CONFIDENT = 0.25
EVERY_ANCHOR: list[Layout] = ["yolov8", "split", "raw"]


class Runtime(NamedTuple):
    layouts: list[Layout]
    has_own_environment: bool = False
    own_nms: dict[str, object] | None = None  # our options that are nearest to it
    is_exact: bool = True  # whether they are the same, so that AP can be compared


RUNTIMES = {
    "opencv": Runtime(EVERY_ANCHOR, has_own_environment=True),
    "ncnn": Runtime(EVERY_ANCHOR, has_own_environment=True),
    "openvino": Runtime(["detections", *EVERY_ANCHOR]),
    "ultralytics": Runtime(["detections", "yolov8"], own_nms={"iou": 0.6, "voters": 0, "multi_label": False}),
    # It rounds boxes down to whole pixels, and its IoU is a formula of its own, which suppresses more.
    "yolonnx": Runtime(["yolov8"], True, own_nms={"iou": 0.3, "voters": 0, "agnostic": True}, is_exact=False),
}


class Comparison(NamedTuple):
    ap: float
    our_ap: float
    found: float  # the fraction of our confident boxes that the runtime gives too


class Scorer:
    """A split's images as a plain client prepares them."""

    def __init__(self, data: Path, size: tuple[int, int]) -> None:
        self.split, self.classes = open_split(str(data), "val")
        prepared = [letterbox(self.split.images.read(position), size) for position in range(len(self.split))]
        self.images = np.stack([canvas for canvas, _ in prepared])
        self.placements = [placement for _, placement in prepared]
        self._our_outputs: dict[Path, list[np.ndarray]] = {}

    def our_outputs(self, file: Path) -> list[np.ndarray]:
        if file not in self._our_outputs:
            session = open_session(file)
            by_image = [session.run(None, make_feed(session, image[None])) for image in self.images]
            self._our_outputs[file] = [np.concatenate(output) for output in zip(*by_image, strict=True)]
        return self._our_outputs[file]

    def ap(self, rows: Sequence[np.ndarray]) -> float:
        """Of each image's [n, 6] rows, in the input's pixels. The model's classes must be the data's."""
        tables = []
        for position, (image_rows, placement) in enumerate(zip(rows, self.placements, strict=True)):
            kept = image_rows[image_rows[:, 4] >= LOWEST_SCORE].astype(np.float64)
            kept[:, :4] = placement.to_image(kept[:, :4])
            kept[:, 2:4] = (kept[:, 2:4] - kept[:, :2]).clip(min=0)
            tables.append(np.insert(kept, 0, position, axis=1))
        return score(self.split, self.classes, from_table(np.concatenate(tables))).ap

    def compare(self, runtime: Runtime, file: Path, outputs: list[np.ndarray]) -> Comparison:
        ours = as_rows(file, self.our_outputs(file), runtime.own_nms)
        theirs = list(outputs[0]) if runtime.own_nms else as_rows(file, outputs)
        size = np.tile(self.images.shape[2:0:-1], 2)
        is_found = []
        for our_rows, their_rows in zip(ours, theirs, strict=True):
            confident = our_rows[our_rows[:, 4] >= CONFIDENT]
            overlaps = iou(confident[:, :4].clip(0, size), their_rows[:, :4].clip(0, size))
            is_found += list((overlaps * (confident[:, 5:] == their_rows[:, 5])).max(1) > 0.7)
        return Comparison(ap=self.ap(theirs), our_ap=self.ap(ours), found=float(np.mean(is_found)))


def as_rows(file: Path, outputs: list[np.ndarray], options: dict[str, object] | None = None) -> list[np.ndarray]:
    """Each image's detections, by the file's own post-processing with these options changed."""
    header = read_header(open_session(file).get_modelmeta().custom_metadata_map, file)
    if not header.raw:
        return list(outputs[0])
    postprocess = header.postprocess.model_copy(update=options)
    return [best_rows(anchors, postprocess, LOWEST_SCORE) for anchors in as_anchors(outputs, header.layout)]


def export_layouts(weights: Path, folder: Path, **options: object) -> dict[Layout, Path]:
    tracer = Tracer()
    files = {}
    for layout in ("detections", *EVERY_ANCHOR):
        files[layout] = folder / f"{layout}.onnx"
        plan = plan_export(ExportSettings(weights=weights, out=files[layout], layout=layout, nms=True, **options))
        files[layout].write_bytes(build_export(plan, tracer=tracer)[0])
    return files


def run_in(python: str, name: str, file: Path, images: np.ndarray) -> list[np.ndarray]:
    given, taken = file.with_suffix(".npy"), file.with_suffix(".npz")
    np.save(given, images)
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    command = [python, Path(__file__).with_name("clients.py"), name, file, given, taken]
    subprocess.run(command, env=variables, stdout=subprocess.DEVNULL, check=True)
    with np.load(taken) as outputs:
        return list(outputs.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True, help="the data that the weights were trained on")
    parser.add_argument("--clients", default=sys.executable, help="a Python that has OpenCV 4, ncnn, pnnx and yolonnx")
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=list(RUNTIMES))
    parser.add_argument("--opset", type=int)
    args = parser.parse_args()

    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        files = export_layouts(args.weights, Path(folder), opset=args.opset)
        scorer = Scorer(args.data, tuple(open_session(files["raw"]).get_inputs()[0].shape[2:]))
        for name in args.runtimes:
            runtime = RUNTIMES[name]
            python = args.clients if runtime.has_own_environment else sys.executable
            for layout in runtime.layouts:
                result = scorer.compare(runtime, files[layout], run_in(python, name, files[layout], scorer.images))
                agrees = result.found >= MIN_FOUND and (
                    abs(result.ap - result.our_ap) <= MAX_LOSS or not runtime.is_exact
                )
                failures += not agrees
                print(
                    f"{name}, {layout}: {100 * result.ap:.2f} AP against our {100 * result.our_ap:.2f}, with "
                    f"{result.found:.1%} of our confident boxes.{'' if agrees else ' THESE DIFFER.'}",
                    flush=True,
                )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
