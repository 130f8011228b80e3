"""The network as it is deployed: one branch, with BatchNorm folded into the convolutions."""

import copy

import torch
from torch import Tensor, nn

from detector.model.detector import Detector
from detector.model.layers import Conv
from detector.ops.anchors import make_grid
from detector.ops.boxes import MAX_DETECTIONS


class Deployed(nn.Module):
    """A frozen copy of a detector."""

    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.network = copy.deepcopy(model).eval()
        del self.network.many
        for layer in list(self.network.modules()):
            if isinstance(layer, Conv) and isinstance(layer.norm, nn.BatchNorm2d):
                layer.conv, layer.norm = nn.utils.fuse_conv_bn_eval(layer.conv, layer.norm), nn.Identity()
        self.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> Tensor:
        return all_cells(self.network, images)


def all_cells(model: Detector, images: Tensor) -> Tensor:
    """[batch, cells, 4 + classes]: corners in pixels, then probabilities."""
    distances, logits = model.one(model.features(images))
    grid = make_grid((images.shape[2], images.shape[3]), model.levels, images.device)
    return torch.cat([grid.boxes(distances), logits.float().sigmoid()], dim=2)


def best_rows(cells: Tensor) -> Tensor:
    """The best (cell, class) pairs, as [batch, up to 300, 6] rows of corners, score and class, best first."""
    classes = cells.shape[2] - 4
    # The best pairs all lie in the cells with the best top scores, and those are far fewer to search.
    best = cells[..., 4:].amax(2).topk(min(MAX_DETECTIONS, cells.shape[1])).indices
    cells = cells.take_along_dim(best[..., None], dim=1)
    scores, pairs = cells[..., 4:].flatten(1).topk(min(MAX_DETECTIONS, cells.shape[1] * classes))
    boxes = cells[..., :4].take_along_dim((pairs // classes)[..., None], dim=1)
    return torch.cat([boxes, scores[..., None], (pairs % classes)[..., None].float()], dim=2)
