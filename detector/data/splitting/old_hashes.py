"""The encoding `1:` of what weights remember. It has no boxes, so only the very same picture can be confirmed."""

import numpy as np

from detector.data.records import Images
from detector.data.splitting.appearance import detail_hashes, greys_of, hashes_of

PREFIX = "1:"
RECORD = np.dtype([("digest", "<u4"), ("hash", "<u8"), ("details", "<u8"), ("background", "<u4")])


def recognise(images: Images, records: np.ndarray) -> np.ndarray:
    """Whether each image is one of the files, or has every bit of the two hashes of one, as a lossless copy does."""
    is_same_file = np.isin(images.digests.astype(np.uint32), records["digest"])
    # A fixed camera's shots of small objects may have equal hashes too. Its records then resemble each other.
    records = np.sort(records, order=["background", "hash"])
    is_like_next = np.bitwise_count(records["details"][1:] ^ records["details"][:-1]) <= 12
    is_common = np.isin(records["background"], records["background"][1:][is_like_next])
    hashes = set(records[~is_common][["hash", "details"]].tolist())
    own_hashes = hashes_of(images.appearances).tolist(), detail_hashes(greys_of(images.appearances)).tolist()
    return is_same_file | np.array([pair in hashes for pair in zip(*own_hashes, strict=True)], bool)
