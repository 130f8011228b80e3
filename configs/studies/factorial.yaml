# What is each kind of attention in the model worth? Every run informs all three answers.
factors:
  no-se: {attention: {p3: null, p4: null}}
  no-c2psa: {attention: {p5: null}}
  no-neck-attention: {attention: {out5: null}}
