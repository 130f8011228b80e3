"""Which images are frames of one video, and in what order."""

import numpy as np

from detector.data.records import Findings, Images, Split


def sequences(images: Images) -> list[np.ndarray]:
    """Each video's positions, sorted by frame. A still is a video of one frame."""
    videos = np.unique(images.videos, return_inverse=True)[1]
    videos = np.where(images.videos == "", -1 - np.arange(len(videos))[::-1], videos)
    order = np.lexsort((images.frames, videos))
    return np.split(order, np.flatnonzero(np.diff(videos[order])) + 1) if len(order) else []


def independent_groups(images: Images) -> np.ndarray:
    """For each image, the first position of those that must stay on its side of a split: its copies and its video."""
    _, first, copies = np.unique(images.digests, return_index=True, return_inverse=True)
    groups = first[copies] if images.digests.any() else np.arange(len(copies))
    for video in sequences(images):
        if len(video) > 1:
            groups[np.isin(groups, groups[video])] = groups[video].min()
    return groups


def audit_videos(split: Split, earlier: list[Split], findings: Findings) -> None:
    gaps, repeats, images = [], [], split.images
    for video in (own for own in sequences(images) if len(own) > 1):
        steps = np.diff(images.frames[video])
        repeats += images.files[video[1:][steps == 0]].tolist()
        if steps.any():  # a video may be labelled at every nth frame
            gaps += images.files[video[1:][steps > steps[steps > 0].min()]].tolist()
    findings.add("frame_gap", "frames that follow a gap in their video, kept in order", gaps)
    findings.add(
        "repeated_frame", "frames with the number of another in their video, kept in the file's order", repeats
    )
    for other in earlier:
        shared = sorted(set(images.videos.tolist()) & set(other.images.videos.tolist()) - {""})
        message = f"videos that are also in '{other.name}' (one video in two splits flatters the scores)"
        findings.add("shared_video", message, shared, advice="Split by video, not by frame.")
