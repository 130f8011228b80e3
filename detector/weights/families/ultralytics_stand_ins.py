"""Plain nodes in the places of a checkpoint's unknown layers, so that the rest of it can be fine-tuned.

An unknown layer does not say how wide its output is, or at what stride. What reads that output does.
"""

import math
from collections import Counter
from typing import NamedTuple

from detector.model.architecture import Entry
from detector.model.layers import MapShape, Scale
from detector.model.ultralytics_rows import Part, Row, registered
from detector.model.ultralytics_yaml import TheirModel
from detector.runtime import limits
from detector.weights.families.ultralytics_modules import Layer

_IMAGE = -1  # as a row's number


class _Equation(NamedTuple):
    """The sum of some rows' values, each times its factor, is `total`."""

    factors: dict[int, int]
    total: float


def stand_ins(model: TheirModel, known: dict[int, Part], layers: list[Layer]) -> dict[int, Part]:
    """A part for each row that is not `known`, at the model's own scale."""
    scale = model.scales[model.scale]
    channels = _solve(_channel_equations(model, known, layers), given={_IMAGE: 3})
    levels = _solve(_level_equations(model, known, layers[-1]), given={_IMAGE: 0})
    shapes = {}
    for number, level in levels.items():
        stride = round(2 ** min(max(level, 0), math.log2(limits.IMAGE_SIDE)))
        shapes[number] = MapShape(channels=round(channels[number]), stride=stride)
    parts = {}
    for row in model.rows:
        if row.number not in known:
            inputs = [shapes[source] for source in _sources(row)]
            parts[row.number] = _stand_in(inputs, shapes[row.number], scale)
            if parts[row.number].node == {"type": "identity"} and _follows_a_block(row, model, shapes):
                parts[row.number] = Part()  # it is probably attention, which takes no name from the node that it reads
    return parts


def _stand_in(inputs: list[MapShape], output: MapShape, scale: Scale) -> Part:
    written_channels = max(math.floor(output.channels / scale.width), 1)
    joined = MapShape(channels=sum(shape.channels for shape in inputs), stride=inputs[0].stride)
    if len({shape.stride for shape in inputs}) > 1 or (len(inputs) > 1 and output != joined):
        return Part({"type": "sum", "channels": written_channels})
    if output == joined:
        return Part({"type": "identity"})
    if output.stride < joined.stride:
        return Part({"type": "upsample"})
    return Part({"type": "conv", "channels": written_channels, "stride": output.stride // joined.stride})


def _follows_a_block(row: Row, model: TheirModel, shapes: dict[int, MapShape]) -> bool:
    """A row that follows a change of stride is probably that stage's block."""
    if len(row.sources) != 1:
        return False
    source = model.rows[row.sources[0]]
    return shapes[source.number].stride == shapes[_sources(source)[0]].stride


def _sources(row: Row) -> tuple[int, ...]:
    return row.sources or (_IMAGE,)


def _node_of(row: Row, known: dict[int, Part]) -> Entry | None:
    """Its settings, where they tell its shape. A plugin's do not."""
    if row.number not in known or (registered(row.module) and known[row.number].node):
        return None
    return known[row.number].node or {}


def _channel_equations(model: TheirModel, known: dict[int, Part], layers: list[Layer]) -> list[_Equation]:
    """The facts come first, and then the guess that an unknown row keeps its input's channels."""
    facts = []
    guesses = []
    for row in model.rows:
        node = _node_of(row, known)
        inputs = dict(Counter(_sources(row)))
        keeps_channels = _Equation(inputs | {row.number: -1}, 0)
        if node is None:
            guesses.append(keeps_channels)
        elif "channels" in node:
            facts.append(_Equation({row.number: 1}, model.scales[model.scale].channels(node["channels"])))
            facts += _read_by(layers[row.number], inputs)
        else:
            facts.append(keeps_channels)
    for level, source in enumerate(model.head.sources):
        facts += _read_by(layers[-1].find(f"cv2.{level}"), {source: 1})
    return facts + guesses


def _read_by(layer: Layer | None, inputs: dict[int, int]) -> list[_Equation]:
    convs = (part for part in layer.walk() if part.kind == "Conv2d") if layer else ()
    channels = next((conv.settings.get("in_channels") for conv in convs), None)
    return [_Equation(inputs, channels)] if isinstance(channels, int) and 0 < channels < 2**20 else []


def _level_equations(model: TheirModel, known: dict[int, Part], head: Layer) -> list[_Equation]:
    """A level is the logarithm of a stride."""
    facts = []
    guesses = []
    for row in model.rows:
        node = _node_of(row, known)
        if node is None:
            guesses.append(_Equation({row.number: 1, _sources(row)[0]: -1}, 0))
            continue
        step = -1 if node.get("type") == "upsample" else math.log2(node.get("stride", 1))
        facts += [_Equation({row.number: 1, source: -1}, step) for source in _sources(row)]
    strides = head.settings.get("stride")
    for source, stride in zip(model.head.sources, strides if isinstance(strides, list) else [], strict=False):
        if isinstance(stride, float | int) and 1 <= stride <= limits.IMAGE_SIDE:
            facts.append(_Equation({source: 1}, math.log2(stride)))
    return facts + guesses


def _solve(equations: list[_Equation], given: dict[int, float]) -> dict[int, float]:
    """Use the first equation that has one unknown, until none has."""
    values = dict(given)
    while equation := next((each for each in equations if len(each.factors.keys() - values.keys()) == 1), None):
        (number,) = equation.factors.keys() - values.keys()
        rest = sum(factor * values[other] for other, factor in equation.factors.items() if other != number)
        values[number] = (equation.total - rest) / equation.factors[number]
    return values
