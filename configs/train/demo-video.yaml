# `--data demo-video` uses this unless --config names another file.
imgsz: 128
epochs: 8
# Four clips a step, each shown whole. With two mosaics a step, so short a run does not learn to use its memory.
batch: 16
clip_share: 1
mosaic: 0
zoom: 0.2
frame_step: 1
