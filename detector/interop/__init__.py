"""Read Ultralytics YOLO26 weights, without Ultralytics and without running anything from the file."""
