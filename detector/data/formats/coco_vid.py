"""The videos of a COCO-VID file: `videos`, and `video_id` and `frame_id` on its images."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detector.data.formats.text import clean_text
from detector.data.records import Images, id_key, texts
from detector.errors import UserError, brief

_FRAME_KEYS = "frame_id", "frame_index", "frame_idx", "frame_num", "frame_number"


def with_videos(images: Images, coco: dict[str, Any], path: Path) -> Images:
    """A video is known by its name, which other splits can share. Its id means nothing outside the file."""
    records = coco["images"]
    keys = [id_key(record.get("video_id")) for record in records]
    if all(key is None for key in keys):
        return images
    listed = [video for video in coco.get("videos") or [] if isinstance(video, dict)]
    names = {id_key(video.get("id")): clean_text(video.get("name") or video.get("file_name")) for video in listed}
    uses = Counter(names.values())
    videos, frames = list[str](), list[int]()
    for key, record in zip(keys, records, strict=True):
        written = next((record[name] for name in _FRAME_KEYS if record.get(name) is not None), None)
        frame = id_key(written)
        if key is not None and written is not None and not (isinstance(frame, int) and abs(frame) < 2**62):
            raise UserError(f"{path}: the image {brief(record)} needs a whole number as its 'frame_id'.")
        name = names.get(key)
        videos.append("" if key is None else name if name and uses[name] == 1 else f"video {key} of {path}")
        frames.append(frame if isinstance(frame, int) and key is not None else len(frames))  # or the file's order
    return replace(images, videos=texts(videos), frames=np.array(frames, np.int64))
