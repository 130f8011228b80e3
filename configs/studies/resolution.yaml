# Does self-attention do more on a finer map? One C2PSA moves down the backbone, and nothing else attends.
model: plain
variants:
  stride-32: {attention: {p5: {type: c2psa}}}
  stride-16: {attention: {p4: {type: c2psa}}}
  stride-8: {attention: {p3: {type: c2psa}}}
