"""`detector info`."""

import logging

from detector.config.export_settings import InfoSettings
from detector.config.settings import USUAL_IMGSZ, as_pair
from detector.errors import first_line
from detector.model.builder import build
from detector.model.detector import Detector
from detector.model.summary import Summary, summarise, warn_of_cost
from detector.preprocess.letterbox import check_size
from detector.weights.architecture import open_model

log = logging.getLogger(__name__)


def info(settings: InfoSettings) -> Summary:
    checkpoint, architecture, name = open_model(settings)
    if checkpoint and settings.model is None:
        checkpoint.refuse_unknown_layers()  # the cost of their stand-ins would pass for the network's
    model = build(architecture, len(checkpoint.classes) if checkpoint else 80, name=name)
    stored_size = checkpoint.card.imgsz if checkpoint else (USUAL_IMGSZ, USUAL_IMGSZ)
    size = as_pair(settings.imgsz, stored_size)
    check_size(size, model.stride)
    warn_of_cost(model, size)
    return summarise(model, size, _latencies(model, size) if settings.latency else None)


def _latencies(model: Detector, size: tuple[int, int]) -> dict[str, float] | None:
    from detector.deploy.profiling import profile_modules  # the exporter is slow to import

    try:
        return profile_modules(model, size)
    except Exception as error:  # a user's layer may not export, and the rest of the summary is still worth having
        log.warning(f"This model cannot be exported, so it is not timed: {first_line(error)}")
        return None
