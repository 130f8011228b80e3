# Which of the model's attention blocks improve its score?
variants:
  default: {}
  no-attention: {attention: {p3: null, p4: null, p5: null, out5: null}}
  no-se: {attention: {p3: null, p4: null}}
  no-c2psa: {attention: {p5: null}}
  no-neck-attention: {attention: {out5: null}}
