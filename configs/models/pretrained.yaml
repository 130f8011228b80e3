# YOLOX with the default model's attention. It is fine-tuned from YOLOX's COCO weights, or from --weights.
# The self-attention is narrow: on a few hundred images, a wider one is slower and no more accurate.
base: yolox
weights: YOLOX
attention:
  p3:   {type: se}
  p4:   {type: se}
  p5:   {type: c2psa, repeats: 2, heads: 2, reduction: 8}
  out5: {type: psa, at: inner, heads: 2, reduction: 8}
