"""Count what crosses the middle of a video: python count_objects.py best.onnx clip.mp4

It needs the `supervision` extra.
"""

import itertools
import sys

import supervision
from trackers import ByteTrackTracker

import detector

weights, video = sys.argv[1:]
predictions = detector.load(weights).stream(video, conf=0.2)
first = next(predictions)
top = supervision.Point(first.width / 2, 0)
bottom = supervision.Point(first.width / 2, first.height)
line = supervision.LineZone(top, bottom)
frame_rate = supervision.VideoInfo.from_video_path(video).fps
tracker = ByteTrackTracker(frame_rate=frame_rate, track_activation_threshold=0.3, high_conf_det_threshold=0.3)

for prediction in itertools.chain([first], predictions):
    tracked = tracker.update(prediction.to_supervision())
    line.trigger(tracked[tracked.tracker_id >= 0])  # a track has the id -1 until it is confirmed
print(f"{line.in_count} crossed to the right, and {line.out_count} to the left.")
