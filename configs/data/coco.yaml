# An example of a data YAML. Copy it into COCO's folder: paths are relative to the file.
train: {annotations: annotations/instances_train2017.json, images: train2017}
val:   {annotations: annotations/instances_val2017.json, images: val2017}
