"""Use a `--layout yolov8` file with only OpenCV: python example_opencv.py best-yolov8.onnx photo.jpg SIDE [CONF]"""

import sys

import cv2
import numpy as np

model_path, image_path, given_side, *given_conf = sys.argv[1:]
side = int(given_side)  # the file's --imgsz. OpenCV reads no metadata.
conf = float(given_conf[0]) if given_conf else 0.25
net = cv2.dnn.readNetFromONNX(model_path)
image = cv2.imread(image_path)
if image is None:
    sys.exit(f"Cannot read {image_path}.")

# Scale the image to fit, and centre it on grey.
gain = side / max(image.shape[:2])
height, width = (max(round(length * gain), 1) for length in image.shape[:2])
top = (side - height) // 2
left = (side - width) // 2
canvas = np.full((side, side, 3), 114, np.uint8)
canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height))

# Each column of the output is an anchor: the box's centre and size, then a score for each class.
net.setInput(cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True))
anchors = net.forward()[0].T
scores = anchors[:, 4:].max(1)
labels = anchors[:, 4:].argmax(1)
sizes = anchors[:, 2:4] / gain
corners = (anchors[:, :2] - [left, top]) / gain - sizes / 2

# An object has several boxes, so keep the best of each group that overlaps.
for index in cv2.dnn.NMSBoxesBatched(np.hstack([corners, sizes]), scores, labels, conf, 0.6):
    box = np.hstack([corners[index], corners[index] + sizes[index]])
    print(labels[index], f"{scores[index]:.3f}", *box.round(1), sep="\t")
