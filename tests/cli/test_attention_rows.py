"""A row of attention that ships under another name is answered with the row that builds it."""

import re

import pytest
import yaml

import detector
from detector.model.attention import KINDS, kind_called
from detector.runtime.plugins import is_built_in

PUBLIC_NAMES = {
    "se": "SE SEAttention SELayer SEBlock SE_Att SENet SqueezeExcite",
    "eca": "ECA ECAAttention ECA_Att eca_layer ECANet EfficientChannelAttention",
    "cbam": "CBAMBlock CBAMAttention CBAM_Module",
    "context": "GlobalContext GCNet GC ContextBlock ContextBlock2d",
    "coordinate": "CoordAtt CA CA_Block CoordAttention CoordinateAttention",
    "simam": "SimAM SimAM_module",
    "ema": "EMA EMA_attention EMAttention",
    "psa": "MHSA PSABlock SelfAttention",
    "c2psa": "PSA",
    "window": "WindowAttention NeighborhoodAttention",
    "area": "AreaAttention",
    "a2": "AAttn ABlock",
    "linear": "LinearAttention",
    "deformable": "DAttention DeformableAttention MSDeformAttn",
    "cross": "CrossAttention",
    "temporal": "TemporalAttention",
}


def write_model(*rows):
    stem = [[-1, 1, "Conv", [16, 3, 2]] for _ in range(3)]
    head = [[-1, 1, "Conv", [32, 3, 2]], [[2 + len(rows), -1], 1, "Detect", ["nc"]]]
    with open("mine.yaml", "w") as file:
        yaml.safe_dump({"backbone": [*stem, *rows], "head": head}, file)
    return "mine.yaml"


def test_every_kind_is_known_by_its_public_names():
    shipped = {name for name, kind in KINDS.items() if is_built_in(kind)}
    assert shipped - set(PUBLIC_NAMES) == {"ultralytics_cbam"}  # whose rows need no change
    for kind, names in PUBLIC_NAMES.items():
        assert {name: kind_called(name) for name in names.split()} == dict.fromkeys(names.split(), kind)


@pytest.mark.parametrize(
    "name",
    [
        *("GAM_Attention", "ShuffleAttention", "SKAttention", "CrissCrossAttention", "A2Attention", "EffectiveSE"),
        *("SEAM", "CAA", "CoordConv", "DeformConv2d", "C2f_SE", "ConvBlock", "Block", "nn.Linear"),
    ],
)
def test_another_layer_is_not_taken_for_a_shipped_one(name):
    assert kind_called(name) is None


@pytest.mark.parametrize("kind", PUBLIC_NAMES)
def test_the_advised_rows_build(cli, kind):
    theirs = PUBLIC_NAMES[kind].split()[0]
    result = cli("info", "--model", write_model([-1, 1, theirs, [1024]], [3, 3, "ECAAttention", [1024, 3]]))
    assert result.refused(f"row 3 ({theirs})", "row 4 (ECAAttention)")
    advised = [yaml.safe_load(row) for row in re.findall(r"`(\[.*\])`", result.err)]
    summary = detector.info(model=write_model(*advised), imgsz=64, latency=False)
    assert [node.attention for node in summary.nodes if node.attention] == [f"{kind}+eca"]
