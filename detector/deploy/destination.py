"""Where an export goes. It replaces only a file that we wrote, and without --out only one of the same kind."""

import itertools
import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from detector.config.export_settings import ExportSettings
from detector.deploy.metadata import read_metadata
from detector.errors import UserError
from detector.inference.onnx_engine import OnnxHeader, read_header
from detector.runtime.outputs import OutputKind, open_out_file
from detector.stored.migrations.exports import folder_to_replace, is_export


def choose_file(settings: ExportSettings, header: OnnxHeader) -> Path:
    if settings.out is not None:
        out = Path(settings.out).expanduser()
        if out.suffix.lower() != ".onnx" or out.is_dir():
            raise UserError(f"--out {out} must name a file that ends in .onnx.")
        if not is_export(out):
            open_out_file(out, OutputKind.EXPORT)
        return out

    usual = Path(settings.weights).expanduser().with_suffix(".onnx")
    if _may_replace(usual, header):
        return usual
    stem = "-".join([usual.stem, *_differences(header, _our_header(usual))])
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(file for file in map(usual.with_stem, stems) if _may_replace(file, header))


def replacing_export(file: Path) -> AbstractContextManager[Path]:
    """Gives a temporary path that takes the place of `file` only if the block succeeds."""
    return folder_to_replace(file).replacing(file.name)


def _may_replace(file: Path, header: OnnxHeader) -> bool:
    if not os.path.lexists(file):
        return True
    earlier = _our_header(file)
    return earlier is not None and not _differences(header, earlier)


def _our_header(file: Path) -> OnnxHeader | None:
    """None if the file is a user's."""
    if not is_export(file):
        return None
    try:
        return read_header(read_metadata(file.read_bytes()), file)
    except UserError:  # a newer release wrote it
        return None


def _differences(header: OnnxHeader, earlier: OnnxHeader | None) -> list[str]:
    """Words for a file's name, such as `int8` and `max_det1000`."""
    if earlier is None:
        return []
    earlier_options = _options(earlier)
    words = []
    for name, value in _options(header).items():
        if value == earlier_options[name]:
            continue
        if name in ("precision", "imgsz", "layout"):
            words.append(value)
        elif isinstance(value, bool):
            words.append(name if value else f"no_{name}")
        else:
            words.append(f"{name}{value}" if isinstance(value, int | float) else name)
    return words


def _options(header: OnnxHeader) -> dict[str, Any]:
    """All that can differ between two exports of the same weights."""
    height, width = header.imgsz
    return {
        "precision": header.precision,
        "symmetric": header.symmetric,
        "imgsz": f"{height}x{width}",
        "dynamic": header.dynamic,
        "layout": header.layout,
        "opset": header.opset,
        "uint8": header.preprocessing.get("range") == [0, 255],
        **dict(header.preprocess),
        **dict(header.postprocess),
    }
