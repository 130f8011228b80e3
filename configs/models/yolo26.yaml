# Self-attention at stride 32 and no SE. YOLO26 weights load into it in full.
base: plain
attention:
  p5:   {type: c2psa, repeats: 2}
  out5: {type: psa, at: inner}
