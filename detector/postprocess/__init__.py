"""From the network's maps to detections: decoding, NMS, box voting and merging tiles."""
