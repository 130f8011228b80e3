"""`detector compare`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from detector.config.card import USUAL_CONF
from detector.config.settings import CompareSettings, PredictorSettings, ValSettings, as_list
from detector.data.dataset import with_located_images
from detector.data.splitting.leaks import leak_share, open_for_scoring
from detector.data.splitting.lineage import merged
from detector.errors import UserError
from detector.evaluation.comparison import ComparedModel, Comparison, differences
from detector.evaluation.comparison_page import comparison_page
from detector.evaluation.resampling import count_groups
from detector.evaluation.validation import assess, detect_scored, read_predictions
from detector.inference.pipeline import Pipeline
from detector.inference.predictor import open_pipeline
from detector.runtime.files import claim_folder, existing
from detector.runtime.outputs import OutputFolder, OutputKind, open_out, write_together
from detector.runtime.timing import Timing, time_in_turn
from detector.stored.lineage import remembered

_PAGE = "compare.html"
_JSON = "compare.json"


def compare(settings: CompareSettings) -> Comparison:
    weights = as_list(settings.weights)
    predictions = as_list(settings.predictions)
    if len(weights) + len(predictions) < 2:
        raise UserError("Give at least two models, with --weights, --predictions or both.")
    folder = open_out(settings.out, kind=OutputKind.COMPARISON, names=[_PAGE, _JSON]) if settings.out else None
    prediction_files = [existing(name, "The predictions file") for name in predictions]
    pipelines = [open_pipeline(name, settings) for name in weights]
    lineages = [remembered(name, pipeline.engine.card) for name, pipeline in zip(weights, pipelines, strict=True)]

    # All are scored on the same images, so of a folder with one split on those that none has seen.
    data = settings.data_source(settings.data)
    scored = open_for_scoring(data, settings.split, merged(*lineages), labels_only=not weights)
    if not weights:
        scored = scored._replace(split=with_located_images(scored.split, data))
    split = scored.split
    flags = ValSettings(**{key: getattr(settings, key) for key in PredictorSettings.model_fields})
    saved = [read_predictions(file, scored) for file in prediction_files]
    detections = [
        detect_scored(pipeline, scored, flags.model_copy(update={"weights": name}))
        for name, pipeline in zip(weights, pipelines, strict=True)
    ] + saved
    scores = [assess(scored, rows, flags).scores for rows in detections]

    latencies = _latencies(pipelines)
    models = []
    for number, (name, difference) in enumerate(
        zip(weights + predictions, differences(split, detections, scores), strict=True)
    ):
        model = ComparedModel(
            name=name,
            ap=scores[number].ap,
            ap50=scores[number].ap50,
            delta=difference.delta or 0.0,
            interval=difference.interval,
            verdict=difference.verdict,
            latency_ms=None,
            runtime=None,
            leak_share=scored.leak_share,
        )
        if number < len(weights):
            timing = latencies[number]
            runtime = pipelines[number].engine.runtime
            model = replace(model, latency_ms=timing.ms, latency_high_ms=timing.high, runtime=runtime)
            if lineages[number] and len(set(lineages)) > 1:  # its own leak, and not that of all the models together
                model = replace(model, leak_share=leak_share(split.images, None, [lineages[number]]))
        models.append(model)

    folder = folder or OutputFolder(claim_folder(Path("runs/compare")), OutputKind.COMPARISON)
    result = Comparison(
        models=models,
        data=str(settings.data),
        split=split.name,
        images=len(split),
        groups=count_groups(split),
        left_out=scored.left_out,
        page=folder.path / _PAGE,
    )
    listing = json.dumps(asdict(result), indent=1, default=str) + "\n"
    write_together(folder, {_PAGE: comparison_page(result, split, detections, scores), _JSON: listing})
    return result


def _latencies(pipelines: Sequence[Pipeline]) -> list[Timing]:
    """Of one input at each model's whole size, with its post-processing."""
    random = np.random.default_rng(0)
    inputs = [random.integers(256, size=(1, *pipeline.imgsz, 3), dtype=np.uint8) for pipeline in pipelines]
    calls = [partial(pipeline.engine, images, USUAL_CONF) for pipeline, images in zip(pipelines, inputs, strict=True)]
    return time_in_turn(calls, rounds=40)
