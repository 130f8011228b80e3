# Each kind of attention alone, at the end of the backbone, compared with no attention.
model: plain
variants:
  none: {}
  se: {attention: {p5: {type: se}}}
  eca: {attention: {p5: {type: eca}}}
  cbam: {attention: {p5: {type: cbam}}}
  context: {attention: {p5: {type: context}}}
  psa: {attention: {p5: {type: psa}}}
  c2psa: {attention: {p5: {type: c2psa}}}
  window: {attention: {p5: {type: window}}}
  area: {attention: {p5: {type: area}}}
  linear: {attention: {p5: {type: linear}}}
  deformable: {attention: {p5: {type: deformable}}}
  cross: {attention: {p5: {type: cross}}}
  coordinate: {attention: {p5: {type: coordinate}}}
  simam: {attention: {p5: {type: simam}}}
  ema: {attention: {p5: {type: ema}}}
