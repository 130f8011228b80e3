"""Lay the teacher's maps out as a sample's mosaic lays out their images."""

import numpy as np
import torch
from torch import Tensor

from detector.data.sampling.augment import Placements
from detector.training.distillation.features import COMPONENTS, Features


def warp_targets(
    features: Features, placements: Placements, size: tuple[int, int], stride: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The [batch, COMPONENTS, rows, columns] targets, and [batch, 1, rows, columns]: 1 on an image, and 0 on padding.

    An image is only scaled, shifted and mirrored, so its warp is two matrix products.
    """
    maps = _padded_maps(features, placements.images)
    map_rows, map_columns = torch.from_numpy(features.grids[placements.images]).unbind(-1)
    left, top, right, bottom = torch.from_numpy(placements.extents).unbind(-1)
    ys, xs = ((torch.arange(side // stride) + 0.5) * stride for side in size)
    down = _bilinear(ys, top, bottom, map_rows, maps.shape[2]).to(device, non_blocking=True)
    across = _bilinear(xs, left, right, map_columns, maps.shape[3]).to(device, non_blocking=True)

    # Axes: sample b, placement p, the map's cell h and w, the target's cell y and x, component c.
    rows_warped = torch.einsum("bpxw,bphwc->bphxc", across, maps.to(device, non_blocking=True).float())
    targets = torch.einsum("bpyh,bphxc->byxc", down, rows_warped).permute(0, 3, 1, 2)
    on_image = torch.einsum("bpy,bpx->byx", down.sum(3), across.sum(3))[:, None]
    if not placements.transposed.any():
        return targets, on_image
    transposed = torch.from_numpy(placements.transposed).view(-1, 1, 1, 1).to(device, non_blocking=True)
    return targets.mT.where(transposed, targets), on_image.mT.where(transposed, on_image)


def _padded_maps(features: Features, images: np.ndarray) -> Tensor:
    """[batch, placements, rows, columns, COMPONENTS], with zeros beyond each map."""
    grids = features.grids[images]
    maps = np.zeros((*images.shape, *grids.max((0, 1)), COMPONENTS), np.float16)
    for sample, slot in np.argwhere(images >= 0):
        rows, columns = grids[sample, slot]
        maps[sample, slot, :rows, :columns] = features[images[sample, slot]]
    return torch.from_numpy(maps)


def _bilinear(centres: Tensor, start: Tensor, stop: Tensor, count: Tensor, padded: int) -> Tensor:
    """[batch, placements, centres, padded] weights, along one axis of maps with `count` cells from start to stop."""
    fraction = (centres - start[..., None]) / (stop - start)[..., None]
    inside = (fraction >= 0) & (fraction < 1)
    position = (fraction * count[..., None] - 0.5).clamp(min=0).minimum(count[..., None] - 1)
    distances = (position[..., None] - torch.arange(padded)).abs()
    return (1 - distances).clamp(min=0) * inside[..., None]
