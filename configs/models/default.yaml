# Self-attention at stride 32, where tokens are few, and squeeze-and-excitation at strides 8 and 16.
base: yolo26
attention:
  p3: {type: se}
  p4: {type: se}
