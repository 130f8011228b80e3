"""Run an exported file in another project's runtime: python clients.py RUNTIME FILE IMAGES.npy OUTPUTS.npz

The images are letterboxed, uint8 RGB. Nothing of detector is imported, so this runs in an environment of its own.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

# These are for the clients that do their own NMS.
LOWEST_SCORE = 0.001
IOU = 0.6
MAX_DET = 300

Run = Callable[[np.ndarray], list[np.ndarray]]  # from one image to each output, with a batch of one


def as_input(image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32) / 255


def as_rows(rows: np.ndarray) -> list[np.ndarray]:
    """[n, 6] detections in the default layout."""
    return [np.pad(rows[:MAX_DET], ((0, max(MAX_DET - len(rows), 0)), (0, 0)))[None]]


def opencv(file: Path) -> Run:
    import cv2

    net = cv2.dnn.readNetFromONNX(str(file))
    names = sorted(net.getUnconnectedOutLayersNames())  # boxes come before scores

    def run(image: np.ndarray) -> list[np.ndarray]:
        net.setInput(as_input(image))
        return [output.copy() for output in net.forward(names)]

    return run


def ncnn(file: Path) -> Run:
    import ncnn

    # pnnx's package imports torch, which its program does not need.
    converter = Path(str(importlib.util.find_spec("pnnx").origin)).with_name("pnnx")
    net = ncnn.Net()
    net.opt.num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(file, Path(folder, "model.onnx"))
        subprocess.run([converter, "model.onnx", "fp16=0"], cwd=folder, check=True, capture_output=True)
        if net.load_param(f"{folder}/model.ncnn.param") or net.load_model(f"{folder}/model.ncnn.bin"):
            sys.exit(f"ncnn cannot load what pnnx made of {file}.")

    def run(image: np.ndarray) -> list[np.ndarray]:
        planes = as_input(image)[0]  # `Mat` only points to this
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(planes).clone())
        return [np.array(extractor.extract(name)[1])[None] for name in sorted(net.output_names())]

    return run


def openvino(file: Path) -> Run:
    """At the precision that it picks for this processor."""
    sys.modules.setdefault("openvino_telemetry", None)  # it would report the import to its makers
    import openvino

    compiled = openvino.Core().compile_model(str(file), "CPU")
    print("OpenVINO computes in", compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name(), file=sys.stderr)
    return lambda image: list(compiled(as_input(image)).values())


def ultralytics(file: Path) -> Run:
    from ultralytics import YOLO

    model = YOLO(file, task="detect")

    def run(image: np.ndarray) -> list[np.ndarray]:
        (result,) = model.predict(image[..., ::-1].copy(), conf=LOWEST_SCORE, iou=IOU, max_det=MAX_DET, verbose=False)
        return as_rows(result.boxes.data.numpy())

    return run


def yolonnx(file: Path) -> Run:
    from onnxruntime import InferenceSession
    from PIL import Image
    from yolonnx.services import Detector
    from yolonnx.to_tensor_strategies import PillowToTensorContainStrategy

    detector = Detector(InferenceSession(file), PillowToTensorContainStrategy(), LOWEST_SCORE, IOU)
    labels = {name: label for label, name in detector.names.items()}

    def run(image: np.ndarray) -> list[np.ndarray]:
        found = detector.run(Image.fromarray(image))
        rows = [[box.x, box.y, box.x + box.width, box.y + box.height, box.score, labels[box.name]] for box in found]
        return as_rows(np.reshape(rows, (-1, 6)))

    return run


CLIENTS = {client.__name__: client for client in (opencv, ncnn, openvino, ultralytics, yolonnx)}


def run_client(runtime: str, file: Path, images: np.ndarray) -> list[np.ndarray]:
    """Each output, for all the images."""
    run = CLIENTS[runtime](file)
    return [np.concatenate(output) for output in zip(*map(run, images), strict=True)]


if __name__ == "__main__":
    os.environ.update(ORT_DISABLE_TELEMETRY="1", YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    runtime, file, images, outputs = sys.argv[1:]
    np.savez(outputs, *run_client(runtime, Path(file), np.load(images)))
