# Does the model's attention help at all? On `--data demo-context` it must.
variants:
  plain: {attention: {p3: null, p4: null, p5: null, out5: null}}
  default: {}
