# No attention, and a head that needs NMS. YOLOX weights load into it in full. n is Nano and t is Tiny.
scales:
  n: {depth: 0.33, width: 0.25, max_channels: 1024}
  t: {depth: 0.33, width: 0.375, max_channels: 1024}
  s: {depth: 0.33, width: 0.5, max_channels: 1024}
  m: {depth: 0.67, width: 0.75, max_channels: 1024}
  l: {depth: 1.0, width: 1.0, max_channels: 1024}
  x: {depth: 1.33, width: 1.25, max_channels: 1024}

nodes:
  # Backbone
  stem:  {type: focus, channels: 64}
  down2: {type: downsample, channels: 128,
          separable: &nano {n: true, t: false, s: false, m: false, l: false, x: false}}
  p2:    {type: csp, channels: 128, repeats: 3, separable: *nano}
  down3: {type: downsample, channels: 256, separable: *nano}
  p3:    {type: csp, channels: 256, repeats: 9, separable: *nano}
  down4: {type: downsample, channels: 512, separable: *nano}
  p4:    {type: csp, channels: 512, repeats: 9, separable: *nano}
  down5: {type: downsample, channels: 1024, separable: *nano}
  pool5: {type: sppf, channels: 1024, activate: true, shortcut: false}
  p5:    {type: csp, channels: 1024, repeats: 3, shortcut: false, separable: *nano}

  # Neck, from the top down
  p5_narrow:   {type: conv, channels: 512, kernel: 1}
  p5_up:       {type: upsample}
  mid4:        {type: csp, from: [p5_up, p4], channels: 512, repeats: 3, shortcut: false, separable: *nano}
  mid4_narrow: {type: conv, channels: 256, kernel: 1}
  mid4_up:     {type: upsample}
  out3:        {type: csp, from: [mid4_up, p3], channels: 256, repeats: 3, shortcut: false, separable: *nano}

  # Neck, from the bottom up
  out3_down: {type: downsample, channels: 256, separable: *nano}
  out4:      {type: csp, from: [out3_down, mid4_narrow], channels: 512, repeats: 3, shortcut: false, separable: *nano}
  out4_down: {type: downsample, channels: 512, separable: *nano}
  out5:      {type: csp, from: [out4_down, p5_narrow], channels: 1024, repeats: 3, shortcut: false, separable: *nano}

head:
  from: [out3, out4, out5]
  type: yolox
  class_tower: {n: separable, t: dense, s: dense, m: dense, l: dense, x: dense}
  one2one: false
