# C2PSA at stride 32, and a head that needs NMS. YOLO11 weights load into it in full.
base: plain
nodes:
  p5:   {activate: true, shortcut: false}
  mid4: {unit: &by_scale {n: bottleneck, s: bottleneck, m: c3k, l: c3k, x: c3k}}
  out3: {unit: *by_scale}
  out4: {unit: *by_scale}
  out5: {repeats: 2, unit: c3k}
attention:
  p5: {type: c2psa, repeats: 2}
head: {dfl_bins: 16, one2one: false}
