"""Use an exported file with only ONNX Runtime, OpenCV and NumPy: python example.py best.onnx photo.jpg"""

import ast
import sys

import cv2
import numpy as np
import onnxruntime

CONFIDENCE = 0.25

model_path, image_path = sys.argv[1:]
session = onnxruntime.InferenceSession(model_path, providers=["CPUExecutionProvider"])
metadata = session.get_modelmeta().custom_metadata_map
names = ast.literal_eval(metadata["names"])
input_height, input_width = ast.literal_eval(metadata["imgsz"])

image = cv2.imread(image_path)
if image is None:
    sys.exit(f"Cannot read {image_path}.")
height, width = image.shape[:2]

# Scale the image to fit, and centre it on grey.
gain = min(input_height / height, input_width / width)
new_height, new_width = max(round(height * gain), 1), max(round(width * gain), 1)
top, left = (input_height - new_height) // 2, (input_width - new_width) // 2
canvas = np.full((input_height, input_width, 3), 114, np.uint8)
canvas[top : top + new_height, left : left + new_width] = cv2.resize(image, (new_width, new_height))

# The input is RGB in 0 to 1, channels first. Each output row is x0, y0, x1, y1, score, class, with no duplicates.
images = cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True)
rows = session.run(["output0"], {"images": images})[0][0]
rows = rows[rows[:, 4] >= CONFIDENCE]

# Undo the letterbox.
boxes = (rows[:, :4] - [left, top] * 2) * ([width / new_width, height / new_height] * 2)
boxes = boxes.clip(0, [width, height] * 2)
for box, (score, label) in zip(boxes, rows[:, 4:], strict=True):
    print(names[int(label)], f"{score:.3f}", *box.round(1), sep="\t")
