"""How a network's scores become detections. Weights and ONNX files store this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from detector.postprocess.voting import LEAST_SHARE, VOTERS, voted_boxes

MAX_DETECTIONS = 300


@dataclass(frozen=True)
class Decoding:
    """The defaults are what files of format 1 mean."""

    nms: bool = False  # the one2many branch and class-wise NMS, in place of the one2one branch
    iou: float = 0.7  # above which NMS removes the weaker box
    multi_label: bool = True  # whether NMS sees every class of an anchor, or only its best
    max_det: int = MAX_DETECTIONS
    voting: bool = False  # whether box voting follows any NMS

    @property
    def votes(self) -> bool:
        return self.nms and self.voting

    @property
    def candidates(self) -> int:
        """The (anchor, class) pairs that are looked at. The one2many branch gives an object about ten."""
        return max(10 * self.max_det, VOTERS if self.voting else 0) if self.nms else self.max_det

    def least_score(self, conf: float) -> float:
        """Weaker candidates than this change no detection that reaches `conf`."""
        return conf * LEAST_SHARE if self.votes else conf

    @property
    def scored(self) -> int | None:
        """The detections that count in each image and class. None is COCO's 100, which holds unless a cap was set."""
        return None if self.max_det == MAX_DETECTIONS else self.max_det

    def overridden(self, nms: bool | None, max_det: int | None) -> "Decoding":
        return replace(self, nms=self.nms if nms is None else nms, max_det=max_det or self.max_det)


TRAINED = Decoding(nms=True, iou=0.6, voting=True)  # what a new run stores


def best_rows(raw: np.ndarray, decoding: Decoding, conf: float = 0) -> np.ndarray:
    """Decode without torch: from one image's [anchors, 4 + classes] to [max_det, 6]. Scores under `conf` may go."""
    least = decoding.least_score(conf)
    raw = raw[raw[:, 4:].max(1) >= least]
    if not len(raw):
        return np.zeros((decoding.max_det, 6))
    scores = raw[:, 4:]
    if decoding.nms and not decoding.multi_label:
        scores = np.where(np.arange(scores.shape[1]) == scores.argmax(1)[:, None], scores, 0)
    scores = scores.ravel()
    count = min(decoding.candidates, len(scores))
    best = np.argpartition(-scores, count - 1)[:count]
    best = best[np.lexsort((best, -scores[best]))]
    anchors, labels = np.divmod(best := best[scores[best] >= least], raw.shape[1] - 4)
    candidates = np.column_stack([raw[anchors, :4], scores[best], labels])
    rows = candidates[candidates[:, 4] >= conf]
    if decoding.nms:
        xywh = np.column_stack([rows[:, :2], rows[:, 2:4] - rows[:, :2]])
        kept = cv2.dnn.NMSBoxesBatched(xywh, rows[:, 4], labels[: len(rows)], 0.0, decoding.iou)  # type: ignore[arg-type]
        rows = rows[list(kept)][: decoding.max_det]
    if decoding.votes:
        rows[:, :4] = voted_boxes(rows, candidates[:VOTERS], decoding.iou)
    return np.pad(rows, ((0, decoding.max_det - len(rows)), (0, 0)))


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
