"""Bounds on input, well above real use, so that a damaged file is refused before it fills memory."""

MAX_DET = 10_000
SEEDS = 1000
IMAGE_SIDE = 16_384  # of the network's input, or of a tile
IMAGE_PIXELS = 150_000_000
ANNOTATION_BYTES = 2 * 2**30
YAML_BYTES = 2**20
YAML_DEPTH = 32
YAML_VALUES = 100_000  # with every alias expanded
