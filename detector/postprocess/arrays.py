"""How a network's scores become detections. Weights and ONNX files store this."""

from collections.abc import Sequence

import cv2
import numpy as np

from detector.config.card import Postprocess
from detector.postprocess.candidates import candidate_count, min_score, votes
from detector.postprocess.voting import voted_boxes


def best_rows(raw: np.ndarray, postprocess: Postprocess, conf: float = 0) -> np.ndarray:
    """Decode without torch: from one image's [anchors, 4 + classes] to [max_det, 6]. Scores under `conf` may go."""
    least = min_score(postprocess, conf)
    raw = raw[raw[:, 4:].max(1) >= least]
    if not len(raw):
        return np.zeros((postprocess.max_det, 6))
    scores = raw[:, 4:]
    if postprocess.nms and not postprocess.multi_label:
        scores = np.where(np.arange(scores.shape[1]) == scores.argmax(1)[:, None], scores, 0)
    scores = scores.ravel()
    count = min(candidate_count(postprocess), len(scores))
    best = np.argpartition(-scores, count - 1)[:count]
    best = best[np.lexsort((best, -scores[best]))]
    anchors, labels = np.divmod(best := best[scores[best] >= least], raw.shape[1] - 4)
    candidates = np.column_stack([raw[anchors, :4], scores[best], labels])
    rows = candidates[candidates[:, 4] >= conf]
    if postprocess.nms:
        xywh = np.column_stack([rows[:, :2], rows[:, 2:4] - rows[:, :2]])
        kept = cv2.dnn.NMSBoxesBatched(xywh, rows[:, 4], labels[: len(rows)], 0.0, postprocess.iou)  # type: ignore[arg-type]
        rows = rows[list(kept)][: postprocess.max_det]
    if votes(postprocess):
        rows[:, :4] = voted_boxes(rows, candidates[: postprocess.voters], postprocess.iou)
    return np.pad(rows, ((0, postprocess.max_det - len(rows)), (0, 0)))


def decode_maps(maps: Sequence[np.ndarray], levels: Sequence[int], conf: float = 0) -> np.ndarray:
    """From one image's maps of distances, then of logits, to the [anchors, 4 + classes] that reach `conf`."""
    least, rows = np.log(max(conf, 1e-30) / max(1 - conf, 1e-30)) - 1e-3, []
    for stride, sides, logits in zip(levels, maps, maps[len(levels) :], strict=False):
        y, x = np.nonzero(logits.max(0) >= least)
        distances = sides[:, y, x].reshape(4, len(sides) // 4, len(x))
        if distances.shape[1] > 1:  # DFL bins
            chances = np.exp(distances - distances.max(1, keepdims=True))
            distances = chances * np.arange(chances.shape[1])[:, None] / chances.sum(1, keepdims=True)
        xyxy = (np.array([x, y, x, y]) + 0.5 + distances.sum(1) * [[-1], [-1], [1], [1]]) * stride
        rows.append(np.vstack([xyxy, 1 / (1 + np.exp(-logits[:, y, x].clip(-80)))]).T)
    return np.concatenate(rows)
