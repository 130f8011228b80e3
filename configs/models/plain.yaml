# The convolutional network alone, with no attention. The other models build on it.
scales:
  n: {depth: 0.5, width: 0.25, max_channels: 1024}
  s: {depth: 0.5, width: 0.5, max_channels: 1024}
  m: {depth: 0.5, width: 1.0, max_channels: 512}
  l: {depth: 1.0, width: 1.0, max_channels: 512}
  x: {depth: 1.0, width: 1.5, max_channels: 512}

nodes:
  # Backbone
  stem:   {type: conv, channels: 64, stride: 2}
  down2:  {type: conv, channels: 128, stride: 2}
  p2:     {type: c3k2, channels: 256, repeats: 2, expansion: 0.25,
           unit: &by_scale {n: bottleneck, s: bottleneck, m: c3k, l: c3k, x: c3k}}
  down3:  {type: conv, channels: 256, stride: 2}
  p3:     {type: c3k2, channels: 512, repeats: 2, expansion: 0.25, unit: *by_scale}
  down4:  {type: conv, channels: 512, stride: 2}
  p4:     {type: c3k2, channels: 512, repeats: 2, unit: c3k}
  down5:  {type: conv, channels: 1024, stride: 2}
  stage5: {type: c3k2, channels: 1024, repeats: 2, unit: c3k}
  p5:     {type: sppf, channels: 1024}

  # Neck, from the top down
  p5_up:   {type: upsample}
  mid4:    {type: c3k2, from: [p5_up, p4], channels: 512, repeats: 2, unit: c3k}
  mid4_up: {type: upsample}
  out3:    {type: c3k2, from: [mid4_up, p3], channels: 256, repeats: 2, unit: c3k}

  # Neck, from the bottom up
  out3_down: {type: conv, channels: 256, stride: 2}
  out4:      {type: c3k2, from: [out3_down, mid4], channels: 512, repeats: 2, unit: c3k}
  out4_down: {type: conv, channels: 512, stride: 2}
  out5:      {type: c3k2, from: [out4_down, p5], channels: 1024}

head: {from: [out3, out4, out5]}
