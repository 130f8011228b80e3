"""How much of the network's output post-processing must look at."""

from detector.config.card import Postprocess
from detector.postprocess.voting import LEAST_SHARE


def votes(postprocess: Postprocess) -> bool:
    return postprocess.nms and postprocess.voters > 0


def candidate_count(postprocess: Postprocess) -> int:
    """The (anchor, class) pairs that are looked at. The one2many branch gives an object about ten."""
    if not postprocess.nms:
        return postprocess.max_det
    return max(10 * postprocess.max_det, postprocess.voters)


def min_score(postprocess: Postprocess, conf: float) -> float:
    """Weaker candidates than this change no detection that reaches `conf`."""
    return conf * LEAST_SHARE if votes(postprocess) else conf
