"""The losses of both branches of the head."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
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
        """Every loss by the name that it is logged and plotted under, from the one2many and any one2one predictions."""
        anchors = self._anchors(size, self.levels, branches[0].logits.device)
        candidates = find_candidates(targets, anchors)
        share = self.settings.one2one_weight
        losses: dict[str, Loss] = {}
        for prefix, predictions, weight in zip(("many", "one"), branches, (1 - share, share), strict=False):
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
        if branch.bins is not None:
            points, strides = anchors.points[:, within], anchors.strides[:, within]
            sides = torch.cat([points - wanted[:2], wanted[2:] - points]).T / strides.T
            bins = branch.bins.flatten(0, 1).index_select(0, chosen).unflatten(1, (4, -1))
            terms["dfl"] = settings.dfl_gain * (targets * _dfl(bins, sides)).sum()
        total = targets.sum().clamp(min=1)
        return {name: value / total for name, value in terms.items()}


def _dfl(logits: Tensor, distances: Tensor) -> Tensor:
    """Distribution focal loss (Li, 2020), of [n, 4, bins] against [n, 4]: cross-entropy to the two nearest bins."""
    bins = torch.arange(logits.shape[2], device=logits.device)
    wanted = (1 - (distances.clamp(0, len(bins) - 1.01)[..., None] - bins).abs()).clamp(min=0)
    return -(wanted * logits.log_softmax(2)).sum(2).mean(1)
