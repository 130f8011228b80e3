"""The losses of both branches of the head."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from detector.config.recipe import Losses
from detector.loss.assigner import assign
from detector.loss.candidates import Candidates, Targets, find_candidates
from detector.loss.iou import ciou
from detector.ops.anchors import Anchors, Predictions, decode, make_anchors


class Loss(NamedTuple):
    value: Tensor  # as it is logged
    weight: float  # in the sum that is trained on


class Criterion:
    def __init__(self, settings: Losses, levels: Sequence[int]) -> None:
        self.settings, self.levels = settings, levels
        self._anchors = functools.cache(make_anchors)

    def __call__(self, branches: Sequence[Predictions], targets: Targets, size: tuple[int, int]) -> dict[str, Loss]:
        """Every loss by the name that it is logged and plotted under, from the one2many and one2one predictions."""
        anchors = self._anchors(size, self.levels, branches[0].logits.device)
        candidates, share = find_candidates(targets, anchors), self.settings.one2one_weight
        losses: dict[str, Loss] = {}
        for prefix, predictions, weight in zip(("many", "one"), branches, (1 - share, share), strict=True):
            terms = self._terms(predictions, candidates, anchors, one2one=prefix == "one")
            losses |= {f"{prefix}_{name}": Loss(value, weight) for name, value in terms.items()}
        return losses

    def _terms(self, branch: Predictions, candidates: Candidates, anchors: Anchors, one2one: bool) -> dict[str, Tensor]:
        settings, logits = self.settings, branch.logits.float().flatten(0, 1)
        boxes = decode(branch.distances.detach().mT, anchors.points, anchors.strides).transpose(0, 1).flatten(1)
        topk = settings.one2one_topk if one2one else settings.tal_topk
        alpha, beta = settings.tal_alpha, settings.tal_beta
        chosen, objects, targets = assign(boxes, logits, candidates, alpha, beta, topk, one2one)

        # Binary cross-entropy is softplus(x) - t * x, and t is 0 almost everywhere, so no dense target is needed.
        matched = logits.flatten().index_select(0, chosen * logits.shape[1] + candidates.labels[objects])
        classes = nn.functional.softplus(logits).sum() - (targets * matched).sum()

        within = chosen % anchors.points.shape[1]
        distances = branch.distances.flatten(0, 1).index_select(0, chosen).T
        found = decode(distances, anchors.points[:, within], anchors.strides[:, within])
        wanted = candidates.boxes[:, objects]
        box = (targets * (1 - ciou(found, wanted))).sum()
        error = (found - wanted).abs()
        l1 = (targets * (error[0::2] / anchors.size[1] + error[1::2] / anchors.size[0])).sum() / 4

        terms = {"box": settings.box_gain * box, "class": settings.class_gain * classes, "l1": settings.l1_gain * l1}
        total = targets.sum().clamp(min=1)
        return {name: value / total for name, value in terms.items()}
