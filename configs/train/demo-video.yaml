# `--data demo-video` uses this unless --config names another file.
imgsz: 128
epochs: 8
# A batch is four clips, with no mosaic. With two mosaics a batch, this short run does not learn to use its memory.
batch: 16
clip_share: 1
mosaic: 0
zoom: 0.2
frame_step: 1
