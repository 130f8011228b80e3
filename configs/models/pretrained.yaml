# YOLOX with the default model's attention. It starts from YOLOX's COCO weights, unless --weights names others.
base: yolox
weights: YOLOX
attention:
  p3:   {type: se}
  p4:   {type: se}
  p5:   {type: c2psa, repeats: 2}
  out5: {type: psa, at: inner}
