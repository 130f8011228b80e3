activation: relu
nodes:
  stem: {type: conv, channels: 8, stride: 4}
  down: {type: conv, channels: 8, stride: 2}
  p3: {type: c3k2, channels: 8}
attention:
  down: [se, simam]
  p3: {type: psa, at: inner}
head: {from: [p3], dfl_bins: 4}
