# The same settings as demo-context.yaml, for its control: the marker lies beside the discs.
imgsz: 768
epochs: 6
batch: 8
# The strips stay whole, or a disc could lose its marker.
mosaic: 0
zoom: 0
shift: 0
progressive: false
