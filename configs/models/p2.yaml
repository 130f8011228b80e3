# The default model with a stride-4 level, for small objects. The other levels are unchanged, so their weights load.
base: default
nodes:
  out3_up:   {type: upsample, after: out3}
  out2:      {type: c3k2, from: [out3_up, p2], channels: 128, repeats: 2, unit: c3k, after: out3_up}
  out3_down: {from: out3}
head: {from: [out2, out3, out4, out5]}
