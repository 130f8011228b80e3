"""Lay the teacher's maps out as a sample's mosaic lays out their images."""

import numpy as np
import torch
from torch import Tensor

from detector.training.distillation.features import COMPONENTS, Features


def warp_targets(
    features: Features, tiles: Tensor, size: tuple[int, int], stride: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The [batch, COMPONENTS, rows, columns] targets, and [batch, 1, rows, columns]: 1 on an image, and 0 on padding.

    `tiles` is `Batch.tiles`. A tile is only scaled, shifted and mirrored, so its warp is two matrix products.
    """
    indices = tiles[..., 0].long().numpy()
    grids = features.grids[indices]
    stacked = np.zeros((*indices.shape, *grids.max((0, 1)), COMPONENTS), np.float16)
    for place in zip(*np.nonzero(indices >= 0), strict=True):
        rows, columns = grids[place]
        stacked[place][:rows, :columns] = features[indices[place]]

    ys, xs = ((torch.arange(side // stride) + 0.5) * stride for side in size)
    down = _bilinear(ys, tiles[..., 2], tiles[..., 4], torch.from_numpy(grids[..., 0]), stacked.shape[2])
    across = _bilinear(xs, tiles[..., 1], tiles[..., 3], torch.from_numpy(grids[..., 1]), stacked.shape[3])
    down, across, maps = (part.to(device, non_blocking=True) for part in (down, across, torch.from_numpy(stacked)))
    rows_warped = torch.einsum("btxw,bthwc->bthxc", across, maps.float())
    targets = torch.einsum("btyh,bthxc->byxc", down, rows_warped).permute(0, 3, 1, 2)
    on_image = torch.einsum("bty,btx->byx", down.sum(3), across.sum(3))[:, None]
    if tiles[:, 0, 5].any():
        turned = (tiles[:, 0, 5] > 0).view(-1, 1, 1, 1).to(device, non_blocking=True)
        return targets.mT.where(turned, targets), on_image.mT.where(turned, on_image)
    return targets, on_image


def _bilinear(centres: Tensor, start: Tensor, stop: Tensor, count: Tensor, padded: int) -> Tensor:
    """[batch, tiles, centres, padded] weights, along one axis of maps of `count` cells that lie from start to stop."""
    fraction = (centres - start[..., None]) / (stop - start)[..., None]
    inside = (fraction >= 0) & (fraction < 1)
    position = (fraction * count[..., None] - 0.5).clamp(min=0).minimum(count[..., None] - 1)
    return (1 - (position[..., None] - torch.arange(padded)).abs()).clamp(min=0) * inside[..., None]
