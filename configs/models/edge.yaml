# The default model for INT8. Runtimes fuse ReLU into an integer convolution, where SiLU takes two more passes.
base: default
activation: relu
nodes:
  # The largest maps cost the most to move. These blocks give half the channels, and keep their inner width.
  p2: {channels: 128, expansion: 0.5}
  p3: {channels: 256, expansion: 0.5}
