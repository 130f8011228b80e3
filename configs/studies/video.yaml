# Does a frame memory help, and at which stride? All variants see the same number of frames.
variants:
  default: {}
  temporal-32: {attention: {p5: [c2psa, {type: temporal, frames: 4}]}}
  temporal-16: {attention: {p4: [se, {type: temporal, frames: 4}]}}
