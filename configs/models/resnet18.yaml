# The default neck and attention on an ImageNet ResNet-18. Needs the `timm` extra.
base: default
backbone: {timm: resnet18.a1_in1k, pretrained: true}
nodes:
  stem: null
  down2: null
  down3: null
  down4: null
  down5: null
  stage5: null
  p2: {type: backbone, stride: 4}
  p3: {type: backbone, stride: 8}
  p4: {type: backbone, stride: 16}
  p5: {type: backbone, stride: 32}
