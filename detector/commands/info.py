"""`detector info`. What it needs is imported late, as an ONNX file is described without PyTorch."""

from pathlib import Path
from typing import TYPE_CHECKING

from detector.config.export_settings import InfoSettings
from detector.config.settings import USUAL_IMGSZ, as_pair
from detector.errors import UserError
from detector.runtime.files import existing

if TYPE_CHECKING:
    from detector.deploy.file_summary import FileSummary
    from detector.model.summary import Summary


def info(settings: InfoSettings) -> "Summary | FileSummary":
    named = [Path(location) for location in (settings.weights, settings.model) if location is not None]
    if not any(path.suffix.lower() == ".onnx" for path in named):
        return _network_info(settings)
    if len(named) > 1 or settings.scale or settings.attention:
        raise UserError("An ONNX file's network cannot be changed. Give it alone, or give the .safetensors weights.")

    from detector.deploy.file_summary import summarise_file

    return summarise_file(existing(named[0], "The ONNX file"), settings.imgsz, settings.latency, settings.threads)


def _network_info(settings: InfoSettings) -> "Summary":
    from detector.model.builder import build
    from detector.model.summary import summarise, warn_of_cost
    from detector.preprocess.letterbox import check_size
    from detector.weights.architecture import open_model

    checkpoint, architecture, name = open_model(settings)
    if checkpoint and settings.model is None:
        checkpoint.refuse_unknown_layers()  # the cost of their stand-ins would pass for the network's
    model = build(architecture, len(checkpoint.classes) if checkpoint else 80, name=name)
    stored_size = checkpoint.card.imgsz if checkpoint else (USUAL_IMGSZ, USUAL_IMGSZ)
    size = as_pair(settings.imgsz, stored_size)
    check_size(size, model.stride)
    warn_of_cost(model, size)
    if not settings.latency:
        return summarise(model, size)

    from detector.deploy.profiling import latencies_if_exportable  # the exporter is slow to import

    return summarise(model, size, latencies_if_exportable(model, size, settings.threads))
