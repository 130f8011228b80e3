# YOLOX with the default model's attention. It is fine-tuned from YOLOX's COCO weights, or from --weights.
# The self-attention is narrow to keep it cheap, since no width has shown a gain on a real data set.
base: yolox
weights: YOLOX
attention:
  p3:   {type: se}
  p4:   {type: se}
  p5:   {type: c2psa, repeats: 2, heads: 2, reduction: 8}
  out5: {type: psa, at: inner, heads: 2, reduction: 8}
