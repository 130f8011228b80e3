"""The losses of both branches of the head."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from detector.config.recipe import Losses
from detector.errors import UserError, unknown
from detector.loss.assigner import Assignment, assign, candidate_iou
from detector.loss.candidates import Targets, find_candidates
from detector.loss.iou import BOX_LOSSES
from detector.ops.anchors import Anchors, Predictions, decode, make_anchors


class Loss(NamedTuple):
    value: Tensor  # as it is logged
    weight: float  # in the sum that is trained on


class Criterion:
    """Both branches have the same boxes, so each IoU and each box loss is worked out once."""

    def __init__(self, settings: Losses, levels: Sequence[int]) -> None:
        if settings.box_loss not in BOX_LOSSES:
            raise UserError(
                f"--box-loss: {unknown('loss', settings.box_loss, BOX_LOSSES)} Load your own with --plugin."
            )
        self.settings, self.levels, self.box_loss = settings, levels, BOX_LOSSES[settings.box_loss]
        self._anchors = functools.cache(make_anchors)

    def __call__(self, branches: Sequence[Predictions], targets: Targets, size: tuple[int, int]) -> dict[str, Loss]:
        """Every loss by the name that it is logged and plotted under, from the one2many and any one2one predictions."""
        settings, shared, device = self.settings, branches[0], branches[0].logits.device
        anchors = self._anchors(size, self.levels, device)
        candidates = find_candidates(targets, anchors, padded=device.type != "cpu")
        boxes = decode(shared.distances.mT, anchors.points, anchors.strides).transpose(0, 1).flatten(1)
        iou, logits = candidate_iou(boxes, candidates), [branch.logits.float().flatten(0, 1) for branch in branches]
        assignments = [
            assign(iou, own, candidates, settings.tal_alpha, settings.tal_beta, topk, one2one)
            for own, topk, one2one in zip(
                logits, (settings.tal_topk, settings.one2one_topk), (False, True), strict=False
            )
        ]
        chosen, objects, _ = map(torch.cat, zip(*assignments, strict=True))
        errors = self._box_errors(boxes, shared.bins, chosen, candidates.boxes[:, objects], anchors)
        by_branch = torch.stack(list(errors.values())).split([len(own.anchors) for own in assignments], dim=1)

        losses: dict[str, Loss] = {}
        weights = {"many": 1 - settings.one2one_weight, "one": settings.one2one_weight}
        for prefix, own_logits, assigned, own_errors in zip(weights, logits, assignments, by_branch, strict=False):
            total = assigned.targets.sum().clamp(min=1)
            box, *others = zip(errors, (own_errors * assigned.targets).sum(1) / total, strict=True)
            classes = _class_loss(own_logits, assigned, candidates.labels) * (settings.class_gain / total)
            losses |= {f"{prefix}_{name}": Loss(x, weights[prefix]) for name, x in (box, ("class", classes), *others)}
        return losses

    def _box_errors(
        self, boxes: Tensor, bins: Tensor | None, chosen: Tensor, wanted: Tensor, anchors: Anchors
    ) -> dict[str, Tensor]:
        """Each term for each chosen anchor, with its gain. `boxes` and `wanted` are xyxy in columns."""
        settings, found = self.settings, boxes.index_select(1, chosen)
        across, down = (found - wanted).abs().unflatten(0, (2, 2)).sum(0)
        height, width = anchors.size
        errors = {
            "box": settings.box_gain * self.box_loss(found.T, wanted.T),
            "l1": across * (settings.l1_gain / 4 / width) + down * (settings.l1_gain / 4 / height),
        }
        if bins is not None:
            within = chosen % anchors.points.shape[1]
            points, strides = anchors.points[:, within], anchors.strides[:, within]
            sides = torch.cat([points - wanted[:2], wanted[2:] - points]).T / strides.T
            errors["dfl"] = settings.dfl_gain * _dfl(
                bins.flatten(0, 1).index_select(0, chosen).unflatten(1, (4, -1)), sides
            )
        return errors


def _class_loss(logits: Tensor, assigned: Assignment, labels: Tensor) -> Tensor:
    """Binary cross-entropy is softplus(x) - t * x, and t is 0 almost everywhere, so no dense target is needed."""
    matched = logits.flatten().index_select(0, assigned.anchors * logits.shape[1] + labels[assigned.objects])
    return nn.functional.softplus(logits).sum() - (assigned.targets * matched).sum()


def _dfl(logits: Tensor, distances: Tensor) -> Tensor:
    """Distribution focal loss (Li, 2020), of [n, 4, bins] against [n, 4]: cross-entropy to the two nearest bins."""
    bins = torch.arange(logits.shape[2], device=logits.device)
    wanted = (1 - (distances.clamp(0, len(bins) - 1.01)[..., None] - bins).abs()).clamp(min=0)
    return -(wanted * logits.log_softmax(2)).sum(2).mean(1)
