# `--data demo-context` uses this unless --config names another file.
imgsz: 768
epochs: 6
batch: 8
# The strips stay whole, or a disc could lose its marker.
mosaic: 0
zoom: 0
shift: 0
progressive: false
