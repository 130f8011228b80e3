"""The same images through the baseline and through a variant, with what each one's scores draw on."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from detector.ablation.changes import Changes
from detector.ablation.data import StudyData
from detector.ablation.jobs import Job, is_done
from detector.ablation.plan import Planned
from detector.config.settings import PredictorSettings
from detector.data.records import Split
from detector.inference.pipeline import Input, Pipeline
from detector.inference.predictor import open_pipeline
from detector.inference.torch_engine import TorchEngine
from detector.media.images import Picture
from detector.model.gradient_map import gradient_map
from detector.preprocess.letterbox import fitted
from detector.viz.drawing import draw_boxes, encode_image

log = logging.getLogger(__name__)

IMAGES = 3
SIDE = 400  # of a panel, in pixels
CONF = 0.25


class HeatMap(NamedTuple):
    variant: str
    node: str  # that is explained, or empty for each network's last level
    jpeg: bytes  # a row for each image: the baseline, then the variant


def heat_maps(planned: dict[str, Planned], data: StudyData, changes: dict[str, Changes]) -> list[HeatMap]:
    """From the first seed at which both finished."""
    baseline, *others = planned
    maps = []
    for name in others:
        pairs = zip(planned[baseline].jobs, planned[name].jobs, strict=True)
        jobs = next((pair for pair in pairs if all(map(is_done, pair))), None)
        if jobs is None:
            continue
        split, _ = data.scored(jobs[0].fold)
        try:
            maps.append(_side_by_side(jobs, split, changes[name].nodes))
        except Exception as error:  # a user's layer may have no gradient, and its accuracy is still worth having
            log.warning(f"{name} gets no heat maps: {type(error).__name__}: {error}")
    return maps


def _side_by_side(jobs: tuple[Job, Job], split: Split, changed_nodes: Sequence[str]) -> HeatMap:
    pipelines = [open_pipeline(job.folder.last, PredictorSettings(device="cpu", tile=0)) for job in jobs]
    baseline_nodes, variant_nodes = (_engine(pipeline).model.named_nodes for pipeline in pipelines)
    shared = [name for name in variant_nodes if name in baseline_nodes]
    # The first that differs, else the end of the backbone.
    node = next((name for name in (*changed_nodes, "p5", *shared[-1:]) if name in shared), "")
    labelled = np.unique(split.objects.images)
    rows = []
    for position in np.random.default_rng(0).permutation(labelled)[:IMAGES].tolist():
        rows.append(np.hstack([_panel(pipeline, node, split, position) for pipeline in pipelines]))
    width = max(row.shape[1] for row in rows)
    padded = [np.pad(row, ((0, 0), (0, width - row.shape[1]), (0, 0)), constant_values=255) for row in rows]
    return HeatMap(variant=jobs[1].variant, node=node, jpeg=encode_image(np.vstack(padded), ".jpg"))


def _engine(pipeline: Pipeline) -> TorchEngine:
    assert isinstance(pipeline.engine, TorchEngine)
    return pipeline.engine


def _panel(pipeline: Pipeline, node: str, split: Split, position: int) -> np.ndarray:
    engine = _engine(pipeline)
    image = split.with_pixel_range(engine.card.preprocess.pixel_range).images.read(position)
    framed, place = pipeline.letterbox(image)
    layer = engine.model.named_nodes[node or engine.model.architecture.spec.head[-1]]
    heat = gradient_map(engine.model, layer, engine.inputs(framed[None])).numpy()
    heat = cv2.resize(heat, (framed.shape[1], framed.shape[0]))
    heat = heat[place.top : place.top + place.scaled[0], place.left : place.left + place.scaled[1]]

    height, width = fitted(place.size, (SIDE, SIDE))
    heat = (255 * cv2.resize(heat, (width, height))).astype(np.uint8)
    colours = cv2.applyColorMap(heat, cv2.COLORMAP_INFERNO)[..., ::-1]
    picture = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA) // 2 + colours // 2

    (detections,) = pipeline.detect([Input(None, Picture(image, place.size))], CONF, 1)
    boxes = detections.rows[:, :4] * width / place.size[1]
    labels = detections.rows[:, 5].astype(int).tolist()
    captions = [f"{score:.2f}" for score in detections.rows[:, 4]]
    return np.pad(draw_boxes(picture, boxes, labels, captions), ((2, 2), (2, 2), (0, 0)), constant_values=255)
