# Does self-attention help more at a higher resolution? Each variant has one C2PSA, and no other attention.
model: plain
variants:
  stride-32: {attention: {p5: {type: c2psa}}}
  stride-16: {attention: {p4: {type: c2psa}}}
  stride-8: {attention: {p3: {type: c2psa}}}
