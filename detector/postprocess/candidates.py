"""Which of the network's (anchor, class) pairs post-processing looks at. Every engine follows these rules."""

import math
from typing import Any

from detector.config.card import Postprocess

ANCHORS_PER_OBJECT = 10  # about what the one2many branch gives
MAX_VOTERS = 4000  # Voting compares each kept box with each voter, so its cost is quadratic.
# Of the kept box's score. Because it is a fraction, a threshold on the scores can still spare most of the work.
MIN_VOTER_FRACTION = 0.25
_VOTERS_PER_VOTED = 8  # a few more rows than the objects that the voters suit. Voting on all gained no AP.
LOWEST_SCORE = 0.001  # that counts for mAP. The NMS in an ONNX file spends no time on weaker boxes.
NO_CANDIDATE = -1e4  # the logit of padding, and of a class that is filtered out


def voter_count(postprocess: Postprocess) -> int:
    """How many of the best candidates vote on the boxes that NMS keeps."""
    return min(postprocess.voters, MAX_VOTERS) if postprocess.nms else 0


def voted_count(postprocess: Postprocess) -> int:
    """How many of the best boxes that NMS keeps are voted on."""
    return math.ceil(voter_count(postprocess) / _VOTERS_PER_VOTED)


def candidate_count(postprocess: Postprocess) -> int:
    if not postprocess.nms:
        return postprocess.max_det
    return max(ANCHORS_PER_OBJECT * postprocess.max_det, voter_count(postprocess))


def best_class_only(postprocess: Postprocess) -> bool:
    """Whether an anchor is one candidate, and not one for each class.

    An anchor's classes share a box, so NMS across classes would remove all but the best anyway.
    """
    return postprocess.agnostic or (postprocess.nms and not postprocess.multi_label)


def min_score(postprocess: Postprocess, conf: float) -> float:
    """Weaker candidates than this change no detection that reaches `conf`."""
    return conf * MIN_VOTER_FRACTION if voter_count(postprocess) else conf


def rival_groups(labels: Any, postprocess: Postprocess) -> Any:
    """A number for each of an array or tensor of labels. Boxes suppress and vote on those with the same number."""
    return labels * 0 if postprocess.agnostic else labels
