"""What one row of an Ultralytics YAML is here: a node, attention, or a node with attention inside it."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from detector.config.schema import options_of, parse
from detector.errors import UserError, brief
from detector.model.architecture import Entry
from detector.model.attention import KINDS, kind_called
from detector.model.blocks import BLOCKS
from detector.model.builder import errors_at
from detector.model.layers import Scale
from detector.model.user_blocks import takes_list


class Row(NamedTuple):
    number: int  # from 0, through the backbone and on through the head
    sources: tuple[int, ...]  # the rows that it reads; none for the image
    repeats: int
    module: str
    args: tuple[Any, ...]

    def __str__(self) -> str:
        return f"row {self.number} ({self.module})"


class Part(NamedTuple):
    """A row at one scale. With no `node`, its attention goes on the node that it reads."""

    node: Entry | None = None
    attention: Entry | None = None


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False, None):
        raise UserError(f"its {name} is {brief(value)}. Write True or False.")
    return bool(value)


def _only(name: str, value: Any, supported: Any) -> None:
    if value != supported:
        raise UserError(f"its {name} is {brief(value)}, and only {brief(supported)} is supported.")


def _activates(value: Any) -> bool:
    if not isinstance(value, bool):
        raise UserError(f"its activation is {brief(value)}. Write True or False, and set 'activation' for the model.")
    return value


# Each function takes a row's arguments in Ultralytics' order, with Ultralytics' defaults.


def _conv(
    channels: Any,
    kernel: Any = 1,
    stride: Any = 1,
    padding: Any = None,
    groups: Any = 1,
    dilation: Any = 1,
    activate: Any = True,
) -> Part:
    if padding is not None and isinstance(kernel, int) and isinstance(dilation, int):
        _only("padding", padding, dilation * (kernel - 1) // 2)
    shape = {"channels": channels, "kernel": kernel, "stride": stride, "groups": groups, "dilation": dilation}
    return Part({"type": "conv", **shape, "activate": _activates(activate)})


def _depthwise_conv(channels: Any, kernel: Any = 1, stride: Any = 1, dilation: Any = 1, activate: Any = True) -> Part:
    shape = {"channels": channels, "kernel": kernel, "stride": stride, "dilation": dilation}
    return Part({"type": "depthwise_conv", **shape, "activate": _activates(activate)})


def _ghost_conv(channels: Any, kernel: Any = 1, stride: Any = 1, groups: Any = 1, activate: Any = True) -> Part:
    _only("number of groups", groups, 1)
    shape = {"channels": channels, "kernel": kernel, "stride": stride}
    return Part({"type": "ghost_conv", **shape, "activate": _activates(activate)})


def _c2(channels: Any, shortcut: Any = True, groups: Any = 1, expansion: Any = 0.5) -> Part:
    _only("number of groups", groups, 1)
    _only("expansion", expansion, 0.5)
    return Part({"type": "c2", "channels": channels, "shortcut": _flag("shortcut", shortcut)})


def _c2f(channels: Any, shortcut: Any = False, groups: Any = 1, expansion: Any = 0.5) -> Part:
    _only("number of groups", groups, 1)
    return Part({"type": "c2f", "channels": channels, "shortcut": _flag("shortcut", shortcut), "expansion": expansion})


def _c3ghost(channels: Any, shortcut: Any = True, groups: Any = 1, expansion: Any = 0.5) -> Part:
    """Its units ignore `shortcut` and `groups`."""
    _only("expansion", expansion, 0.5)
    return Part({"type": "c3ghost", "channels": channels})


def _c3k2(
    channels: Any, c3k: Any = False, expansion: Any = 0.5, attends: Any = False, groups: Any = 1, shortcut: Any = True
) -> Part:
    _only("number of groups", groups, 1)
    node = {"type": "c3k2", "channels": channels, "expansion": expansion, "shortcut": _flag("shortcut", shortcut)}
    if _flag("attn", attends):
        return Part(node, attention={"type": "psa", "at": "inner"})
    return Part(node | {"unit": "c3k" if _flag("c3k", c3k) else "bottleneck"})


def _a2c2f(
    channels: Any,
    attends: Any = True,
    areas: Any = 1,
    residual: Any = False,
    feed_expansion: Any = 2.0,
    expansion: Any = 0.5,
    groups: Any = 1,
    shortcut: Any = True,
) -> Part:
    _only("number of groups", groups, 1)
    node = {"type": "r_elan", "channels": channels, "expansion": expansion}
    if not _flag("a2", attends):
        return Part(node | {"shortcut": _flag("shortcut", shortcut)})
    attention = {"type": "a2", "at": "inner", "areas": areas, "expansion": feed_expansion}
    return Part(node | {"unit": "identity", "residual": _flag("residual", residual)}, attention)


def _sppf(channels: Any, kernel: Any = 5, pools: Any = ..., shortcut: Any = False) -> Part:
    """A row that does not state its pools is older than YOLO26, and its first Conv has an activation."""
    is_older = pools is ...
    shape = {"channels": channels, "kernel": kernel, "pools": 3 if is_older else pools}
    return Part({"type": "sppf", **shape, "activate": is_older, "shortcut": _flag("shortcut", shortcut)})


def _upsample(size: Any = None, factor: Any = None, mode: Any = "nearest", align_corners: Any = None) -> Part:
    _only("size", size, None)
    _only("factor", factor, 2)
    _only("align_corners", _flag("align_corners", align_corners), False)
    return Part({"type": "upsample", "mode": mode})


def _concat(axis: Any = 1) -> Part:
    _only("axis", axis, 1)
    return Part({"type": "identity"})


def _identity() -> Part:
    return Part({"type": "identity"})


def _c2psa(channels: Any, expansion: Any = 0.5) -> Part:
    _only("expansion", expansion, 0.5)
    return Part(attention={"type": "c2psa"})


def _cbam(channels: Any = None, kernel: Any = None) -> Part:
    """Users patch Ultralytics to build it, in several ways: a row has the channels, the kernel, both or neither."""
    if kernel is None:
        kernel = channels if channels in (3, 7) else 7
    return Part(attention={"type": "ultralytics_cbam", "kernel": kernel})


def _channel_attention(channels: Any = None) -> Part:
    return Part(attention={"type": "ultralytics_cbam", "gates": "channel"})


def _spatial_attention(kernel: Any = 7) -> Part:
    return Part(attention={"type": "ultralytics_cbam", "kernel": kernel, "gates": "spatial"})


MODULES: dict[str, Callable[..., Part]] = {
    "Conv": _conv,
    "DWConv": _depthwise_conv,
    "GhostConv": _ghost_conv,
    "C2": _c2,
    "C2f": _c2f,
    "C3Ghost": _c3ghost,
    "C3k2": _c3k2,
    "A2C2f": _a2c2f,
    "SPPF": _sppf,
    "nn.Upsample": _upsample,
    "nn.Identity": _identity,
    "Concat": _concat,
    "C2PSA": _c2psa,
    "CBAM": _cbam,
    "ChannelAttention": _channel_attention,
    "SpatialAttention": _spatial_attention,
}


def registered(module: str) -> Any:
    """The block or the kind of attention that has this very name here, if any. It wins over Ultralytics' own."""
    return KINDS.get(module) or BLOCKS.get(module)


def translate(row: Row, scale_name: str, scale: Scale) -> Part:
    """The entries have every setting, checked. Ultralytics changes some rows by `scale_name`."""
    if not registered(row.module) and row.module not in MODULES:
        raise UserError(f"{row}: {_unknown_module(row.module)}")
    with errors_at(str(row)):
        part = _translate_registered(row) if registered(row.module) else _translate_theirs(row, scale_name)
        if len(row.sources) > 1 and row.module != "Concat" and not takes_list(registered(row.module)):
            raise UserError("it takes one input. Join several in a Concat row.")
        if part.node is not None:
            part = part._replace(node=_with_repeats(part.node, BLOCKS, row, scale))
        elif part.attention is not None:
            part = part._replace(attention=_with_repeats(part.attention, KINDS, row, scale))
    return Part(node=_checked(part.node, BLOCKS, row), attention=_checked(part.attention, KINDS, row))


def refuse_shipped_attention(rows: list[Row]) -> None:
    """Name every row whose attention ships under another name, with the row to write in its place.

    It is not swapped unasked: public classes of one name differ in their layers, and in what their arguments mean.
    """
    changes = []
    for row in rows:
        is_unknown = not registered(row.module) and row.module not in MODULES
        kind = kind_called(row.module)
        if is_unknown and kind and len(row.sources) == 1:
            source = -1 if row.sources[0] == row.number - 1 else row.sources[0]
            changes.append(f"{row}: this attention ships as '{kind}'. Write the row as `[{source}, 1, {kind}, []]`.")
    if changes:
        own_class = "It takes its channels from its input. To run your own class instead, register it with --plugin."
        raise UserError("\n".join([*changes, own_class]))


def _unknown_module(module: str) -> str:
    advice = (
        f"unknown module. Put it in a file under @detector.register_block({module!r}) or "
        f"@detector.register_attention({module!r}), and pass that file to --plugin."
    )
    if module.lower() in BLOCKS:
        return f"{advice} To use the shipped one, write {module.lower()} in the row, with its own settings."
    return advice


def _translate_theirs(row: Row, scale_name: str) -> Part:
    args = list(row.args)
    if row.module == "C3k2" and scale_name in ("m", "l", "x"):
        args[1:2] = [True]
    if row.module == "A2C2f" and scale_name in ("l", "x"):
        args += [True, 1.2]
    signature = inspect.signature(MODULES[row.module])
    try:
        signature.bind(*args)
    except TypeError:
        raise _wrong_arguments(args, list(signature.parameters)) from None
    return MODULES[row.module](*args)


def _translate_registered(row: Row) -> Part:
    """The row's arguments are the layer's settings in order, but for `repeats`, which has its own column."""
    names = [name for name in settings_of(registered(row.module)) if name != "repeats"]
    if len(row.args) > len(names):
        raise _wrong_arguments(list(row.args), names)
    entry = {"type": row.module} | dict(zip(names, row.args, strict=False))
    return Part(attention=entry) if row.module in KINDS else Part(node=entry)


def _wrong_arguments(args: list[Any], names: list[str]) -> UserError:
    return UserError(f"its arguments are {brief(args)}, and it takes [{', '.join(names)}].")


def settings_of(kind: Any) -> dict[str, Any]:
    """A layer's YAML settings, as pydantic fields."""
    return options_of(kind.__init__).model_fields


def _with_repeats(entry: Entry, table: dict[str, Any], row: Row, scale: Scale) -> Entry:
    count = scale.repeats(row.repeats) if row.repeats > 1 else 1  # Ultralytics never scales a count of 1
    if "repeats" not in settings_of(table[entry["type"]]):
        if count > 1:
            raise UserError(f"it would be repeated {count} times. Give each its own row.")
        return entry
    if scale.repeats(row.repeats) != count:
        raise UserError(f"a depth of {scale.depth} would repeat it here, and not in Ultralytics. Lower the depth.")
    return entry | {"repeats": row.repeats}


def _checked(entry: Entry | None, table: dict[str, Any], row: Row) -> Entry | None:
    if entry is None:
        return None
    place = {key: entry[key] for key in ("type", "at") if key in entry}
    settings = {key: value for key, value in entry.items() if key not in place}
    return place | dict(parse(options_of(table[entry["type"]].__init__), settings, str(row)))
