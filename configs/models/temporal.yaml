# The default model with a frame memory at stride 32. It trains on video.
base: default
attention:
  p5: [c2psa, {type: temporal, frames: 4}]
