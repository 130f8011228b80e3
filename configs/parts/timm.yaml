# What `--model timm/NAME` puts on that backbone. The last map, often 2,048 wide, is narrowed before SPPF and C2PSA.
base: default
nodes:
  stem: null
  down2: null
  down3: null
  down4: null
  p2: null
  p3: {type: backbone, stride: 8}
  p4: {type: backbone, stride: 16}
  down5: {type: backbone, stride: 32}
  stage5: {type: conv, channels: 1024, kernel: 1}
