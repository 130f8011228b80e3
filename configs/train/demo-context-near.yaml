# The same settings as demo-context.yaml, for its control: the marker lies beside the discs.
imgsz: 768
epochs: 6
batch: 8
# The images are not cropped, since a crop could part a disc from its marker.
mosaic: 0
zoom: 0
shift: 0
progressive: false
