# `--data demo-video` uses this unless --config names another file.
imgsz: 128
epochs: 10
zoom: 0.2
