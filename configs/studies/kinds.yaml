# Each kind of attention alone, at the end of the backbone, against none.
variants:
  none: {model: plain}
  se: {model: plain, attention: {p5: {type: se}}}
  eca: {model: plain, attention: {p5: {type: eca}}}
  cbam: {model: plain, attention: {p5: {type: cbam}}}
  context: {model: plain, attention: {p5: {type: context}}}
  psa: {model: plain, attention: {p5: {type: psa}}}
  c2psa: {model: plain, attention: {p5: {type: c2psa}}}
  window: {model: plain, attention: {p5: {type: window}}}
  area: {model: plain, attention: {p5: {type: area}}}
  linear: {model: plain, attention: {p5: {type: linear}}}
  deformable: {model: plain, attention: {p5: {type: deformable}}}
  cross: {model: plain, attention: {p5: {type: cross}}}
