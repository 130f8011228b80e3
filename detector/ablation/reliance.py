"""How much trained weights rely on each attention layer: the mAP that they lose when it is switched off."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from torch import nn

from detector.config.settings import Location, PredictorSettings
from detector.data.records import Split
from detector.data.videos import sequences
from detector.deploy.profiling import latencies_if_exportable
from detector.evaluation.detections import detect_split
from detector.evaluation.reliance import MOST_IMAGES, Reliance
from detector.evaluation.scores import score
from detector.inference.predictor import open_pipeline
from detector.inference.torch_engine import TorchEngine
from detector.model.detector import Detector
from detector.ops.categories import Category
from detector.weights.loading import open_weights


def measure_reliance(
    weights: Location, settings: PredictorSettings, split: Split, classes: Sequence[Category]
) -> list[Reliance]:
    """Nothing for a network with no attention, or images with no objects."""
    model = open_weights(weights).model()
    layers = _attention_paths(model)
    sample = _sample(split)
    if not layers or sample.objects.crowd.all():
        return []

    pipeline = open_pipeline(weights, settings)
    engine = pipeline.engine
    assert isinstance(engine, TorchEngine)

    def ap_without(paths: list[str]) -> float:
        with _switched_off([engine.model.get_submodule(path) for path in paths]):
            return score(sample, classes, detect_split(pipeline, sample, classes)).ap

    whole_ap = ap_without([])
    latencies = latencies_if_exportable(model, engine.card.imgsz, settings.threads)
    rows = []
    for layer, paths in layers.items():
        latency = None if latencies is None else sum(latencies.get(path, 0.0) for path in paths)
        rows.append(Reliance(layer=layer, ap_lost=whole_ap - ap_without(paths), latency_ms=latency))
    return rows


def _attention_paths(model: Detector) -> dict[str, list[str]]:
    """The module paths of each layer. Attention inside a node has one for each unit."""
    paths = defaultdict(list)
    for name, node in model.named_nodes.items():
        for number, slot in enumerate(node.slots):
            paths[slot.attachment.key].append(f"nodes.{name}.attention.{number}")
    return dict(paths)


def _sample(split: Split) -> Split:
    """Videos stay in order, as temporal attention needs their earlier frames."""
    videos = sequences(split.images)
    order = np.random.default_rng(0).permutation(len(videos))
    positions = np.concatenate([videos[number] for number in order])[:MOST_IMAGES]
    return split.subset(np.isin(np.arange(len(split)), positions))


@contextmanager
def _switched_off(slots: Sequence[nn.Module]) -> Iterator[None]:
    """Each passes its input on unchanged."""
    with ExitStack() as hooks:
        for slot in slots:
            hooks.enter_context(slot.register_forward_hook(lambda _slot, inputs, _output: inputs[0]))
        yield
