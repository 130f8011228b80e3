# The default graph, narrow enough to train in seconds.
base: default
scales:
  n: {width: 0.125, max_channels: 256}
