"""Use an exported file with only ONNX Runtime, OpenCV and NumPy: python example.py best.onnx photo.jpg [CONF]"""

import json
import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to Microsoft as it is imported

import cv2
import numpy as np
import onnxruntime

model_path, image_path, *given_conf = sys.argv[1:]
session = onnxruntime.InferenceSession(model_path, providers=["CPUExecutionProvider"])
card = json.loads(session.get_modelmeta().custom_metadata_map["detector"])
if "preprocess" not in card or card["raw"] or len(session.get_inputs()) > 1:
    sys.exit(f"This example needs a file for stills, without --raw. Export {model_path} again.")
input_height, input_width = card["imgsz"]
tile = card["preprocess"]["tile"]
pixel_range = card["preprocess"]["pixel_range"]

image = cv2.imread(image_path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
if image is None:
    sys.exit(f"Cannot read {image_path}.")
stored = cv2.imread(image_path, cv2.IMREAD_UNCHANGED)
if stored.shape[2:] == (4,) and stored[..., 3].min() < stored[..., 3].max():
    sys.exit(f"{image_path} has transparent parts, which this example would show as black. Use `detector predict`.")
height, width = image.shape[:2]
if 0 < tile < max(height, width):
    sys.exit(f"This model works on tiles of {tile} px, which this example does not cut. Use `detector predict`.")

# An image of more than 8 bits must become 8 by the rule that the model was trained with.
if image.dtype == np.uint16 and pixel_range is None:
    image = (image >> 8).astype(np.uint8)
elif image.dtype.kind in "iu" and image.dtype != np.uint8 and isinstance(pixel_range, list):
    black, white = pixel_range
    image = ((image.astype(np.float32).clip(black, white) - black) * (255 / (white - black))).round().astype(np.uint8)
elif image.dtype != np.uint8:
    sys.exit(f"This example cannot prepare an image of {image.dtype} for this model. Use `detector predict`.")

# Scale the image to fit, and centre it on grey.
gain = min(input_height / height, input_width / width)
new_height = max(round(height * gain), 1)
new_width = max(round(width * gain), 1)
top = (input_height - new_height) // 2
left = (input_width - new_width) // 2
canvas = np.full((input_height, input_width, 3), 114, np.uint8)
canvas[top : top + new_height, left : left + new_width] = cv2.resize(image, (new_width, new_height))

# The input is RGB in 0 to 1 with its channels first, unless the file was exported with --uint8.
if session.get_inputs()[0].type == "tensor(uint8)":
    images = cv2.cvtColor(canvas, cv2.COLOR_BGR2RGB)[None]
else:
    images = cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True)

# Each output row is x0, y0, x1, y1, score, class, with no duplicates.
rows = session.run(["output0"], {"images": images})[0][0]

# The file stores the lowest score to keep: one for all classes, and for some classes one of their own.
names = [name for _, name in card["classes"]]
thresholds = {"overall": float(given_conf[0]), "by_class": {}} if given_conf else card["thresholds"]
lowest_scores = np.array([thresholds["by_class"].get(name, thresholds["overall"]) for name in names])
rows = rows[rows[:, 4] >= lowest_scores[rows[:, 5].astype(int)]]

# Undo the letterbox.
boxes = (rows[:, :4] - [left, top] * 2) * ([width / new_width, height / new_height] * 2)
boxes = boxes.clip(0, [width, height] * 2)
for box, (score, label) in zip(boxes, rows[:, 4:], strict=True):
    print(names[int(label)], f"{score:.3f}", *box.round(1), sep="\t")
