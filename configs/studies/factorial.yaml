# How much does each kind of attention in the model gain? Every run counts towards all three estimates.
factors:
  no-se: {attention: {p3: null, p4: null}}
  no-c2psa: {attention: {p5: null}}
  no-neck-attention: {attention: {out5: null}}
