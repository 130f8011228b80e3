"""Complete IoU, from "Distance-IoU Loss" (Zheng, 2020)."""

import math

import torch
from torch import Tensor

EPS = 1e-7


def ciou(first: Tensor, second: Tensor) -> Tensor:
    """Compare xyxy [4, n] column by column. With a coordinate to a row, every operation reads memory in order."""
    ax0, ay0, ax1, ay1 = first.unbind()
    bx0, by0, bx1, by1 = second.unbind()
    aw, ah, bw, bh = ax1 - ax0, ay1 - ay0 + EPS, bx1 - bx0, by1 - by0 + EPS
    shared = (ax1.minimum(bx1) - ax0.maximum(bx0)).clamp(min=0) * (ay1.minimum(by1) - ay0.maximum(by0)).clamp(min=0)
    iou = shared / (aw * ah + bw * bh - shared + EPS)
    diagonal = (ax1.maximum(bx1) - ax0.minimum(bx0)) ** 2 + (ay1.maximum(by1) - ay0.minimum(by0)) ** 2 + EPS
    distance = ((ax0 + ax1 - bx0 - bx1) ** 2 + (ay0 + ay1 - by0 - by1) ** 2) / 4
    aspect = (4 / math.pi**2) * ((bw / bh).atan() - (aw / ah).atan()) ** 2
    with torch.no_grad():
        weight = aspect / (aspect - iou + (1 + EPS))
    return iou - distance / diagonal - weight * aspect
