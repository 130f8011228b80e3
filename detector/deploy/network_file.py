"""The file of a network that has no weights file yet, to be timed."""

from detector.config.card import ModelCard
from detector.deploy.assembly import with_outputs
from detector.deploy.tracing import Tracer
from detector.model.detector import Detector


def network_file(model: Detector, card: ModelCard, size: tuple[int, int], tracer: Tracer | None = None) -> bytes:
    """The graph of an fp32 export. It is not checked. Calls that differ only in `size` may share a `tracer`."""
    body, maps = (tracer or Tracer()).body(model, size, card.postprocess.nms, dynamic=False)
    return with_outputs(body, maps, card.postprocess, "detections").SerializeToString()
