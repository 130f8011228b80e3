"""Bounds on input, well above real use, so that a damaged file is refused before it fills memory."""

IMAGE_PIXELS = 150_000_000
ANNOTATION_BYTES = 2 * 2**30
YAML_BYTES = 2**20
YAML_DEPTH = 32
YAML_VALUES = 100_000  # with every alias expanded
