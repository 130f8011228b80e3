"""The same images through the baseline and through a variant, with what each one's scores draw on."""

from collections.abc import Sequence

import cv2
import numpy as np

from detector.ablation.jobs import Job
from detector.config.settings import PredictorSettings
from detector.data.records import Split
from detector.inference.pipeline import Input, Pipeline
from detector.inference.predictor import open_pipeline
from detector.inference.torch_engine import TorchEngine
from detector.media.images import Picture
from detector.model.gradient_map import gradient_map
from detector.preprocess.letterbox import fitted
from detector.viz.drawing import draw_boxes, encode_image

IMAGES, SIDE, CONF = 3, 400, 0.25


def side_by_side(jobs: tuple[Job, Job], split: Split, changed: Sequence[str]) -> tuple[str, bytes]:
    """The node that is explained, and a JPEG with a row for each image: the baseline, then the variant."""
    pipelines = [open_pipeline(job.folder.last, PredictorSettings(device="cpu", tile=0)) for job in jobs]
    first, second = (_engine(pipeline).model.named_nodes for pipeline in pipelines)
    shared = [name for name in second if name in first]
    # The first that differs, else the end of the backbone.
    node = next((name for name in (*changed, "p5", *shared[-1:]) if name in shared), "")
    labelled, rows = np.unique(split.objects.images), []
    for position in np.random.default_rng(0).permutation(labelled)[:IMAGES].tolist():
        images = (split.with_pixel_range(own.engine.card.preprocess.pixel_range).images for own in pipelines)
        rows.append(np.hstack([_panel(own, node, i.read(position)) for own, i in zip(pipelines, images, strict=True)]))
    width = max(row.shape[1] for row in rows)
    padded = [np.pad(row, ((0, 0), (0, width - row.shape[1]), (0, 0)), constant_values=255) for row in rows]
    return node, encode_image(np.vstack(padded), ".jpg")


def _engine(pipeline: Pipeline) -> TorchEngine:
    assert isinstance(pipeline.engine, TorchEngine)
    return pipeline.engine


def _panel(pipeline: Pipeline, node: str, image: np.ndarray) -> np.ndarray:
    engine, (framed, place) = _engine(pipeline), pipeline.letterbox(image)
    nodes = engine.model.named_nodes
    layer = nodes[node or engine.model.architecture.spec.head[-1]]
    heat = cv2.resize(gradient_map(engine.model, layer, engine.inputs(framed[None])).numpy(), framed.shape[1::-1])
    heat = heat[place.top : place.top + place.scaled[0], place.left : place.left + place.scaled[1]]
    size = fitted(place.size, (SIDE, SIDE))[::-1]
    colours = cv2.applyColorMap((255 * cv2.resize(heat, size)).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    picture = cv2.resize(image, size, interpolation=cv2.INTER_AREA) // 2 + colours // 2
    (found,) = pipeline.detect([Input(None, Picture(image, place.size))], CONF, 1)
    boxes, labels = found.rows[:, :4] * size[0] / place.size[1], found.rows[:, 5].astype(int).tolist()
    drawn = draw_boxes(picture, boxes, labels, [f"{score:.2f}" for score in found.rows[:, 4]])
    return np.pad(drawn, ((2, 2), (2, 2), (0, 0)), constant_values=255)
