"""`detector info`."""

from detector.config.settings import InfoSettings, as_pair
from detector.model.builder import build
from detector.model.summary import Summary, summarise, warn_of_cost
from detector.ops.letterbox import check_size
from detector.weights.loading import DEFAULT_IMGSZ, choose_architecture, open_weights


def info(settings: InfoSettings) -> Summary:
    start = open_weights(settings.weights) if settings.weights else None
    name = str(settings.model or settings.weights or "default")
    model = build(choose_architecture(settings, start), len(start.classes) if start else 80, name=name)
    side = start.imgsz if start else DEFAULT_IMGSZ
    size = as_pair(settings.imgsz, (side, side))
    check_size(size, model.stride)
    warn_of_cost(model, size)
    return summarise(model, size)
