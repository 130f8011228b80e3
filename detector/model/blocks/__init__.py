"""The blocks that a node can be, by the name that YAML gives them.

Stored weights keep their YAML but not these blocks' defaults, so the defaults are part of the weights' format.
"""

from torch import nn

from detector.model.blocks.base import Block, Identity, Inner, Tap, untouched
from detector.model.blocks.convolutions import SPPF, ConvBlock, DepthwiseBlock, GhostBlock
from detector.model.blocks.csp import C2, RELAN, C2f, C3Ghost, C3k, C3k2
from detector.model.blocks.darknet import CSP, Downsample, Focus
from detector.model.blocks.fusion import Fusion, Sum
from detector.model.blocks.upsampling import DySample, Upsample

__all__ = ["BLOCKS", "Block", "Inner", "untouched"]

BLOCKS: dict[str, type[nn.Module]] = {
    "conv": ConvBlock,
    "depthwise_conv": DepthwiseBlock,
    "ghost_conv": GhostBlock,
    "c2": C2,
    "c2f": C2f,
    "c3k": C3k,
    "c3k2": C3k2,
    "c3ghost": C3Ghost,
    "r_elan": RELAN,
    "csp": CSP,
    "focus": Focus,
    "downsample": Downsample,
    "sppf": SPPF,
    "upsample": Upsample,
    "dysample": DySample,
    "sum": Sum,
    "fusion": Fusion,
    "identity": Identity,
    "backbone": Tap,
}
