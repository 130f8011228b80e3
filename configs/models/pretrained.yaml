# YOLOX with the default model's attention. It is fine-tuned from YOLOX's COCO weights, or from --weights.
base: yolox
weights: YOLOX
attention:
  p3:   {type: se}
  p4:   {type: se}
  p5:   {type: c2psa, repeats: 2}
  out5: {type: psa, at: inner}
