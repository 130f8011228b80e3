# No attention, and a head that needs NMS. YOLOv8 weights load into it in full.
base: plain
scales:
  n: {depth: 0.33}
  s: {depth: 0.33}
  m: {depth: 0.67, width: 0.75, max_channels: 768}
  x: {width: 1.25}
nodes:
  p2:     {type: c2f, channels: 128, repeats: 3}
  p3:     {type: c2f, channels: 256, repeats: 6}
  p4:     {type: c2f, channels: 512, repeats: 6}
  stage5: {type: c2f, channels: 1024, repeats: 3}
  p5:     {activate: true, shortcut: false}
  mid4:   {type: c2f, channels: 512, repeats: 3, shortcut: false}
  out3:   {type: c2f, channels: 256, repeats: 3, shortcut: false}
  out4:   {type: c2f, channels: 512, repeats: 3, shortcut: false}
  out5:   {type: c2f, channels: 1024, repeats: 3, shortcut: false}
head: {class_tower: dense, dfl_bins: 16, one2one: false}
