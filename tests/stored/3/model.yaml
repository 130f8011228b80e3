nodes:
  stem: {type: conv, channels: 8, stride: 4}
  down: {type: downsample, channels: 8, separable: true}
  csp: {type: csp, channels: 8, separable: true}
  p3: {type: fusion, from: [down, csp]}
attention:
  p3: se
head: {from: [p3], type: yolox, one2one: false}
