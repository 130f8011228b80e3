# Area attention in the backbone, and a head that needs NMS. YOLO12 weights load into it in full.
base: plain
nodes:
  p4:     {type: r_elan, channels: 512, repeats: 4, unit: identity,
           residual: &when_large {n: false, s: false, m: false, l: true, x: true}}
  stage5: null
  p5:     {type: r_elan, channels: 1024, repeats: 4, unit: identity, residual: *when_large}
  mid4:   {type: r_elan, channels: 512, repeats: 2}
  out3:   {type: r_elan, channels: 256, repeats: 2}
  out4:   {type: r_elan, channels: 512, repeats: 2}
  out5:   {repeats: 2, unit: c3k}
attention:
  p4: {type: a2, at: inner, expansion: &by_scale {n: 2.0, s: 2.0, m: 2.0, l: 1.2, x: 1.2}}
  p5: {type: a2, at: inner, areas: 1, expansion: *by_scale}
head: {dfl_bins: 16, one2one: false}
