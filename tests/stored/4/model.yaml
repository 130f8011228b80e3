nodes:
  stem: {type: conv, channels: 8, stride: 4}
  down: {type: downsample, channels: 8, separable: true}
  p3: {type: csp, channels: 16, separable: true}
  p4: {type: downsample, channels: 32, separable: true}
attention:
  p3: se
  p4: {type: psa, heads: 1, reduction: 4}
head: {from: [p3, p4], type: yolox, class_channels: 8, box_channels: 8, one2one: false}
