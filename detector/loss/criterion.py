"""The losses of both branches of the head."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from detector.config.recipe import Losses
from detector.loss.assigner import Assignment, assign, candidate_iou
from detector.loss.candidates import Candidates, Targets, find_candidates
from detector.loss.iou import DEFAULT_BOX_LOSS, BoxLoss, make_box_loss
from detector.ops.anchors import Anchors, Predictions, decode, make_anchors

_NEVER = -1e4  # a logit that has no loss


class Loss(NamedTuple):
    value: Tensor  # as it is logged
    weight: float  # in the sum that is trained on


class Criterion(nn.Module):
    """Both branches have the same boxes, so each IoU and each box loss is worked out once.

    Its `state_dict` is that of the box loss, which most leave empty.
    """

    def __init__(self, settings: Losses, levels: Sequence[int]) -> None:
        super().__init__()
        self.settings = settings
        self.levels = levels
        self.box_loss = make_box_loss(settings.box_loss)
        self._anchors = functools.cache(make_anchors)

    def anchors(self, size: tuple[int, int], device: torch.device) -> Anchors:
        return self._anchors(size, self.levels, device)

    def forward(
        self, branches: Sequence[Predictions], targets: Targets, size: tuple[int, int], unknown: Tensor | None = None
    ) -> dict[str, Loss]:
        """Every loss by the name that it is logged and plotted under, from the one2many and any one2one predictions.

        `unknown` is [batch, anchors, classes], and true for the logits that the labels say nothing of.
        """
        settings = self.settings
        shared = branches[0]
        device = shared.logits.device
        anchors = self.anchors(size, device)
        candidates = find_candidates(targets, anchors, padded=device.type != "cpu")
        boxes = decode(shared.distances.mT, anchors.points, anchors.strides).transpose(0, 1).flatten(1)
        iou = candidate_iou(boxes, candidates)
        logits = [branch.logits.float().flatten(0, 1) for branch in branches]
        if unknown is not None:
            unknown = unknown.flatten(0, 1)
            logits = [branch_logits.masked_fill(unknown, _NEVER) for branch_logits in logits]
            # A tiny box at a mosaic's seam has candidates in the next image, where its class may be unknown.
            iou = iou.masked_fill(unknown[candidates.anchors, candidates.labels[candidates.objects]], 0)

        alpha = settings.tal_alpha
        beta = settings.tal_beta
        assignments = [assign(iou, logits[0], candidates, alpha, beta, settings.tal_topk, one2one=False)]
        if len(branches) > 1:
            assignments.append(assign(iou, logits[1], candidates, alpha, beta, settings.one2one_topk, one2one=True))

        errors = self._box_errors(boxes, shared.bins, assignments, candidates, anchors)
        slot_counts = [len(assignment.anchors) for assignment in assignments]
        errors_by_branch = torch.stack(list(errors.values())).split(slot_counts, dim=1)

        losses: dict[str, Loss] = {}
        prefixes = "many", "one"
        weights = 1 - settings.one2one_weight, settings.one2one_weight
        for branch, assignment in enumerate(assignments):
            target_sum = assignment.targets.sum().clamp(min=1)
            weighted_errors = (errors_by_branch[branch] * assignment.targets).sum(dim=1)  # [terms]
            box_terms = dict(zip(errors, weighted_errors / target_sum, strict=True))
            class_loss = _class_loss(logits[branch], assignment, candidates.labels, settings.target_power)
            class_term = class_loss * (settings.class_gain / target_sum)
            terms = {"box": box_terms.pop("box"), "class": class_term} | box_terms
            for name, value in terms.items():
                losses[f"{prefixes[branch]}_{name}"] = Loss(value, weights[branch])
        return losses

    def _box_errors(
        self,
        boxes: Tensor,
        bins: Tensor | None,
        assignments: Sequence[Assignment],
        candidates: Candidates,
        anchors: Anchors,
    ) -> dict[str, Tensor]:
        """Each term for each slot of the assignments, with its gain. `boxes` are xyxy in columns."""
        settings = self.settings
        chosen = torch.cat([assignment.anchors for assignment in assignments])
        objects = torch.cat([assignment.objects for assignment in assignments])
        target = candidates.boxes[:, objects]
        predicted = boxes.index_select(1, chosen)
        across, down = (predicted - target).abs().unflatten(0, (2, 2)).sum(0)
        if settings.box_loss == DEFAULT_BOX_LOSS:  # it has no state, and is finite on any boxes
            box_errors = self.box_loss(predicted.T, target.T)
        else:
            filled = torch.cat([assignment.targets for assignment in assignments]) > 0
            box_errors = _on_filled_slots(self.box_loss, predicted.T, target.T, filled)
        height, width = anchors.size
        errors = {
            "box": settings.box_gain * box_errors,
            "l1": across * (settings.l1_gain / 4 / width) + down * (settings.l1_gain / 4 / height),
        }
        if bins is not None:
            within_image = chosen % anchors.points.shape[1]
            points = anchors.points[:, within_image]
            strides = anchors.strides[:, within_image]
            distances = torch.cat([points - target[:2], target[2:] - points]).T / strides.T
            chosen_bins = bins.flatten(0, 1).index_select(0, chosen).unflatten(1, (4, -1))
            errors["dfl"] = settings.dfl_gain * _dfl(chosen_bins, distances)
        return errors


def _on_filled_slots(box_loss: BoxLoss, predicted: Tensor, target: Tensor, filled: Tensor) -> Tensor:
    """Show the loss only matched boxes, so that a running mean is of those. An empty slot repeats a filled one.

    Leaving the empty slots out would need their number, which only the device knows.
    """
    filled_first = (~filled).int().argsort(stable=True)
    places = torch.arange(len(filled), device=filled.device) % filled.sum().clamp(min=1)
    shown = filled_first[places]
    losses = box_loss(predicted[shown], target[shown])
    return losses[filled_first.argsort()]


def _class_loss(logits: Tensor, assigned: Assignment, labels: Tensor, target_power: float) -> Tensor:
    """Binary cross-entropy is softplus(x) - t * x, and t is 0 almost everywhere, so no dense target is needed."""
    matched = logits.flatten().index_select(0, assigned.anchors * logits.shape[1] + labels[assigned.objects])
    targets = assigned.targets if target_power == 1 else assigned.targets**target_power
    return nn.functional.softplus(logits).sum() - (targets * matched).sum()


def _dfl(logits: Tensor, distances: Tensor) -> Tensor:
    """Distribution focal loss (Li, 2020), of [n, 4, bins] against [n, 4]: cross-entropy to the two nearest bins."""
    bins = torch.arange(logits.shape[2], device=logits.device)
    nearest_bins = (1 - (distances.clamp(0, len(bins) - 1.01)[..., None] - bins).abs()).clamp(min=0)
    return -(nearest_bins * logits.log_softmax(2)).sum(2).mean(1)
