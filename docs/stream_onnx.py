"""Stream a video through a file with a frame memory: python stream_onnx.py best.onnx clip.mp4"""

import json
import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to Microsoft as it is imported

import cv2
import numpy as np
import onnxruntime

model_path, video_path = sys.argv[1:]
session = onnxruntime.InferenceSession(model_path, providers=["CPUExecutionProvider"])
image_input, *state_inputs = session.get_inputs()
card = json.loads(session.get_modelmeta().custom_metadata_map["detector"])
if "preprocess" not in card or card["raw"] or image_input.type != "tensor(float)":
    sys.exit(f"This example needs a file without --raw or --uint8. Export {model_path} again.")
if card["preprocess"]["tile"] or card["preprocess"]["pixel_range"]:
    sys.exit("This model needs tiles or frames of more than 8 bits, which this example lacks. Use `detector predict`.")
input_height, input_width = card["imgsz"]
free_sides = {"batch": 1, "height": input_height, "width": input_width}


def side(declared: int | str) -> int:
    """In a file that was exported with --dynamic, a state's sides have names such as `height/32`."""
    name, _, stride = str(declared).partition("/")
    return int(free_sides.get(name, name)) // int(stride or 1)


# The file stores the lowest score to keep: one for all classes, and for some classes one of their own.
thresholds = card["thresholds"]
lowest_scores = np.array([thresholds["by_class"].get(name, thresholds["overall"]) for _, name in card["classes"]])

# Zeros start a video. Each stream needs states of its own.
states = {state.name: np.zeros([side(axis) for axis in state.shape], np.float32) for state in state_inputs}
video = cv2.VideoCapture(video_path)
if not video.isOpened():
    sys.exit(f"Cannot read {video_path}.")
pixel_width = video.get(cv2.CAP_PROP_SAR_NUM)
if pixel_width > 0 and pixel_width != video.get(cv2.CAP_PROP_SAR_DEN):
    sys.exit(f"The pixels of {video_path} are not square, and this example would squeeze it. Use `detector predict`.")

while (frame := video.read()[1]) is not None:
    # Scale the frame to fit, and centre it on grey.
    height, width = frame.shape[:2]
    gain = min(input_height / height, input_width / width)
    new_height = max(round(height * gain), 1)
    new_width = max(round(width * gain), 1)
    top = (input_height - new_height) // 2
    left = (input_width - new_width) // 2
    canvas = np.full((input_height, input_width, 3), 114, np.uint8)
    canvas[top : top + new_height, left : left + new_width] = cv2.resize(frame, (new_width, new_height))

    images = cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True)
    output, *next_states = session.run(None, {"images": images} | states)
    states = dict(zip(states, next_states, strict=True))

    # Each row is x0, y0, x1, y1, score, class. Undo the letterbox.
    rows = output[0]
    rows = rows[rows[:, 4] >= lowest_scores[rows[:, 5].astype(int)]]
    boxes = (rows[:, :4] - [left, top] * 2) * ([width / new_width, height / new_height] * 2)
    print(np.hstack([boxes.clip(0, [width, height] * 2), rows[:, 4:]]).round(3).tolist())
