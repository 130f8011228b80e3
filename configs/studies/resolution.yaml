# Does self-attention do more on a finer map? One C2PSA moves down the backbone, and nothing else attends.
variants:
  stride-32: {model: plain, attention: {p5: {type: c2psa}}}
  stride-16: {model: plain, attention: {p4: {type: c2psa}}}
  stride-8: {model: plain, attention: {p3: {type: c2psa}}}
