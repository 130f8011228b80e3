"""Which images are frames of one video, and in what order."""

import numpy as np

from detector.data.records import Findings, Images, Split


def sequences(images: Images) -> list[np.ndarray]:
    """Each video's positions, sorted by frame. A still is a video of one frame."""
    count = len(images.files)
    if not count:
        return []
    _, video_numbers = np.unique(images.videos, return_inverse=True)
    still_numbers = np.arange(-count, 0)
    numbers = np.where(images.videos == "", still_numbers, video_numbers)
    order = np.lexsort((images.frames, numbers))
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)


def audit_videos(split: Split, earlier: list[Split], findings: Findings) -> None:
    images = split.images
    gaps = []
    repeats = []
    for video in sequences(images):
        if len(video) == 1:
            continue
        steps = np.diff(images.frames[video])
        later_files = images.files[video[1:]]
        repeats += later_files[steps == 0].tolist()
        if steps.any():
            usual_step = steps[steps > 0].min()  # a video may be labelled at every nth frame
            gaps += later_files[steps > usual_step].tolist()
    findings.add("frame_gap", "frames that follow a gap in their video, kept in order", gaps)
    message = "frames with the number of another in their video, kept in the file's order"
    findings.add("repeated_frame", message, repeats)

    names = set(images.videos.tolist()) - {""}
    for other in earlier:
        shared = sorted(names.intersection(other.images.videos.tolist()))
        message = f"videos that are also in '{other.name}' (one video in two splits flatters the scores)"
        findings.add("shared_video", message, shared, advice="Split by video, not by frame.")
