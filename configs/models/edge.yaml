# The default model for INT8. Runtimes fuse ReLU into an integer convolution, where SiLU takes two more passes.
base: default
activation: relu
nodes:
  # The largest feature maps cause the most memory traffic. These blocks halve their output, and keep their inner width.
  p2: {channels: 128, expansion: 0.5}
  p3: {channels: 256, expansion: 0.5}
