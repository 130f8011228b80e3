"""Stream a video through a file with a frame memory: python stream_onnx.py best.onnx clip.mp4"""

import sys

import cv2
import numpy as np
import onnxruntime

model_path, video_path = sys.argv[1:]
session = onnxruntime.InferenceSession(model_path, providers=["CPUExecutionProvider"])
image_input, *state_inputs = session.get_inputs()
height, width = image_input.shape[2:]

# Zeros start a video. Each stream needs states of its own.
states = {state.name: np.zeros(state.shape, np.float32) for state in state_inputs}
video = cv2.VideoCapture(video_path)
while (frame := video.read()[1]) is not None:
    # Padding on the right and below leaves only a scale to undo. example.py centres the image, as `predict` does.
    gain = min(height / frame.shape[0], width / frame.shape[1])
    scaled, canvas = cv2.resize(frame, None, fx=gain, fy=gain), np.full((height, width, 3), 114, np.uint8)
    canvas[: scaled.shape[0], : scaled.shape[1]] = scaled

    rows, *next_states = session.run(None, {"images": cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True)} | states)
    states = dict(zip(states, next_states, strict=True))
    print((rows[0][rows[0, :, 4] >= 0.25] / [gain, gain, gain, gain, 1, 1]).round(3).tolist())
