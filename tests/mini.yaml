# A few nodes. An export's time follows the number of layers, not their width.
nodes:
  stem: {type: conv, channels: 16, stride: 4}
  down: {type: conv, channels: 16, stride: 2}
  p3:   {type: c3k2, channels: 16}
  p4:   {type: conv, channels: 32, stride: 2}
  p5:   {type: conv, channels: 32, stride: 2}
  up:   {type: upsample}
  out4: {type: conv, from: [up, p4], channels: 16, kernel: 1}
head: {from: [out4], class_tower: dense}
