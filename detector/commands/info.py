"""`detector info`."""

from detector.config.settings import InfoSettings, as_pair
from detector.model.builder import build
from detector.model.summary import Summary, summarise, warn_of_cost
from detector.preprocess.letterbox import check_size
from detector.weights.loading import choose_start


def info(settings: InfoSettings) -> Summary:
    start, architecture, name, side = choose_start(settings)
    if start and settings.model is None:
        start.refuse_unknown_layers()  # the cost of their stand-ins would pass for the network's
    model = build(architecture, len(start.classes) if start else 80, name=name)
    size = as_pair(settings.imgsz, (side, side))
    check_size(size, model.stride)
    warn_of_cost(model, size)
    return summarise(model, size)
