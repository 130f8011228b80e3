# Self-attention at stride 32 and no SE. YOLO26 weights fit this network, tensor for tensor.
base: plain
attention:
  p5:   {type: c2psa, repeats: 2}
  out5: {type: psa, at: inner}
