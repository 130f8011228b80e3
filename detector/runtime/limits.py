"""Bounds on input, well above real use, so that a damaged file is refused before it fills memory."""

MAX_DET = 10_000
SEEDS = 1000
SEARCH_RUNS = 1000
THREADS = 1024
IMAGE_SIDE = 16_384  # of the network's input, or of a tile
IMAGE_PIXELS = 150_000_000
ANNOTATION_BYTES = 2 * 2**30
ZIP_FILES = 2_000_000
ZIP_BYTES = 200 * 2**30  # unpacked
ZIP_RATIO = 100  # of its unpacked size to its own. Photos have 1, and labels about 10.
ZIP_ANY_RATIO_BYTES = 256 * 2**20  # up to which any ratio will do
SEGMENT_BYTES = 2**30  # of one segment of an HLS stream
YAML_BYTES = 2**20
YAML_DEPTH = 32
YAML_VALUES = 100_000  # with every alias expanded
FOREIGN_ROWS = 500  # of an Ultralytics model
FOREIGN_UNITS = 1000  # its repeats, summed over the rows
FOREIGN_PARAMETERS = 1_000_000_000
PICKLE_BYTES = 32 * 2**20  # of a checkpoint's pickle, which holds no tensor's values
CHECKPOINT_BYTES = 8 * 2**30  # unpacked
