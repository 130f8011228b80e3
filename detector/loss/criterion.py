"""The losses of both heads."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from detector.loss.assigner import Assignment, assign
from detector.loss.candidates import Candidates, Targets, find_candidates
from detector.loss.iou import ciou
from detector.ops.anchors import Grid, Predictions, decode

TERMS = ("box", "class", "l1")
BOX_GAIN, L1_GAIN = 7.5, 1.5


class Balance(NamedTuple):
    """How much the class counts against the box."""

    class_gain: float = 2.0  # in the loss
    overlap_power: float = 2.0  # in the choice of cells


def detection_loss(many: Predictions, one: Predictions, targets: Targets, grid: Grid, balance: Balance) -> Tensor:
    """[2, 3]: the `TERMS` of the one-to-many head, then those of the one-to-one head."""
    candidates = find_candidates(targets, grid)
    terms = []
    for head, top, single in ((many, 10, False), (one, 7, True)):
        assignment = assign(head, candidates, grid, balance.overlap_power, top, single)
        terms.append(_terms(head, assignment, candidates, grid, balance.class_gain))
    return torch.stack(terms)


def _terms(
    predictions: Predictions, assignment: Assignment, candidates: Candidates, grid: Grid, class_gain: float
) -> Tensor:
    cells, objects, targets = assignment
    logits = predictions.logits.float()
    # Binary cross-entropy is softplus(x) - t * x, and t is 0 almost everywhere, so no dense target is needed.
    matched = logits.flatten().index_select(0, cells * logits.shape[2] + candidates.labels[objects])
    classes = nn.functional.softplus(logits).sum() - (targets * matched).sum()

    within = cells % len(grid.centres)
    distances = predictions.distances.flatten(0, 1).index_select(0, cells)
    found, wanted = decode(distances, grid.centres[within], grid.strides[within]).T, candidates.boxes[:, objects]
    box = (targets * (1 - ciou(found, wanted))).sum()
    error = (found - wanted).abs()
    l1 = (targets * (error[0::2] / grid.size[1] + error[1::2] / grid.size[0])).sum() / 4
    return torch.stack([BOX_GAIN * box, class_gain * classes, L1_GAIN * l1]) / targets.sum().clamp(min=1)
