"""`detector compare`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.config.card import USUAL_CONF
from detector.config.data_source import DataSource
from detector.config.settings import CompareSettings, PredictorSettings, ValSettings, as_list
from detector.data.dataset import with_located_images
from detector.data.records import Split
from detector.data.splitting.leaks import ScoredSplit, leak_share, open_for_scoring
from detector.data.splitting.lineage import merged
from detector.errors import UserError
from detector.evaluation.assessment import Assessment
from detector.evaluation.class_labels import data_labels
from detector.evaluation.comparison import ComparedModel, Comparison, Differences, differences
from detector.evaluation.comparison_page import comparison_page
from detector.evaluation.detections import Detections
from detector.evaluation.resampling import count_groups
from detector.evaluation.validation import assess_model, detect_scored, read_predictions, report_split
from detector.inference.pipeline import Pipeline
from detector.inference.predictor import open_pipeline
from detector.runtime.console import naming
from detector.runtime.files import claim_folder, existing
from detector.runtime.outputs import OutputFolder, OutputKind, open_out, write_together
from detector.runtime.timing import Timing, time_in_turn
from detector.stored.lineage import remembered

_PAGE = "compare.html"
_JSON = "compare.json"


class _Weights(NamedTuple):
    name: str
    pipeline: Pipeline
    lineage: str  # the images that they were trained on


class _Scored(NamedTuple):
    """Weights or saved predictions, on the split."""

    name: str
    detections: Detections
    assessment: Assessment
    known: list[int]  # the data's classes that it has


def compare(settings: CompareSettings) -> Comparison:
    predictions = as_list(settings.predictions)
    if len(as_list(settings.weights)) + len(predictions) < 2:
        raise UserError("Give at least two models, with --weights, --predictions or both.")
    folder = open_out(settings.out, kind=OutputKind.COMPARISON, names=[_PAGE, _JSON]) if settings.out else None
    prediction_files = [existing(name, "The predictions file") for name in predictions]
    weights = [_open_weights(name, settings) for name in as_list(settings.weights)]

    data = settings.data_source(settings.data, *(model.pipeline.engine.card for model in weights))
    scored = _open_split(data, settings.split, weights)
    split = scored.split
    flags = ValSettings(**{key: getattr(settings, key) for key in PredictorSettings.model_fields})
    report_split(scored, flags)
    saved = [_score_saved(*named, scored, flags) for named in zip(predictions, prediction_files, strict=True)]
    entries = [_score_weights(model, scored, flags) for model in weights] + saved
    detections = [entry.detections for entry in entries]
    assessments = [entry.assessment for entry in entries]

    scores = [assessment.scores for assessment in assessments]
    compared = differences(split, detections, scores, [entry.known for entry in entries])
    models = [_compared_model(*pair) for pair in zip(entries, compared, strict=True)]
    models[: len(weights)] = _with_latencies_and_leaks(models[: len(weights)], weights, split)

    folder = folder or OutputFolder(claim_folder(Path("runs/compare")), OutputKind.COMPARISON)
    result = Comparison(
        models=models,
        data=str(data),
        split=split.name,
        images=len(split),
        groups=count_groups(split),
        left_out=scored.left_out,
        page=folder.path / _PAGE,
    )
    listing = json.dumps(asdict(result), indent=1, default=str) + "\n"
    write_together(folder, {_PAGE: comparison_page(result, split, detections, assessments), _JSON: listing})
    return result


def _open_weights(name: str, settings: CompareSettings) -> _Weights:
    with naming(name):
        pipeline = open_pipeline(name, settings)
        return _Weights(name=name, pipeline=pipeline, lineage=remembered(name, pipeline.engine.card))


def _open_split(data: DataSource, name: str | None, weights: Sequence[_Weights]) -> ScoredSplit:
    """All are scored on the same images, so of a folder with one split on those that none has seen."""
    lineage = merged(*(model.lineage for model in weights))
    scored = open_for_scoring(data, name, lineage, labels_only=not weights)
    return scored if weights else scored._replace(split=with_located_images(scored.split, data))


def _score_weights(weights: _Weights, scored: ScoredSplit, flags: ValSettings) -> _Scored:
    card = weights.pipeline.engine.card
    with naming(weights.name):
        detections = detect_scored(weights.pipeline, scored, flags.model_copy(update={"weights": weights.name}))
        assessment = assess_model(scored, detections, flags, card)
    known = data_labels(card.classes, scored.classes, scored.split.mapping).tolist()
    return _Scored(name=weights.name, detections=detections, assessment=assessment, known=known)


def _score_saved(name: str, file: Path, scored: ScoredSplit, flags: ValSettings) -> _Scored:
    """Such a file does not list its model's classes, so those that it has a detection of stand for them."""
    with naming(name):
        detections = read_predictions(file, scored)
        assessment = assess_model(scored, detections, flags)
    return _Scored(name=name, detections=detections, assessment=assessment, known=np.unique(detections.labels).tolist())


def _compared_model(entry: _Scored, compared: Differences) -> ComparedModel:
    scores = entry.assessment.scores
    return ComparedModel(
        name=entry.name,
        ap=scores.ap,
        ap50=scores.ap50,
        delta=compared.overall.delta or 0.0,
        interval=compared.overall.interval,
        verdict=compared.overall.verdict,
        latency_ms=None,
        runtime=None,
        leak_share=scores.leak_share,
        per_class=compared.per_class,
        shared=compared.shared,
    )


def _with_latencies_and_leaks(
    models: Sequence[ComparedModel], weights: Sequence[_Weights], split: Split
) -> Iterator[ComparedModel]:
    latencies = _latencies([own.pipeline for own in weights])
    lineages_differ = len({own.lineage for own in weights}) > 1
    for model, own, timing in zip(models, weights, latencies, strict=True):
        leaked = model.leak_share
        if own.lineage and lineages_differ:  # its own leak, and not that of all the models together
            with naming(own.name):
                leaked = leak_share(split.images, None, [own.lineage])
        runtime = own.pipeline.engine.runtime
        yield replace(model, latency_ms=timing.ms, latency_high_ms=timing.high, runtime=runtime, leak_share=leaked)


def _latencies(pipelines: Sequence[Pipeline]) -> list[Timing]:
    """Of one input at each model's whole size, with its post-processing."""
    random = np.random.default_rng(0)
    inputs = [random.integers(256, size=(1, *pipeline.imgsz, 3), dtype=np.uint8) for pipeline in pipelines]
    calls = [partial(pipeline.engine, images, USUAL_CONF) for pipeline, images in zip(pipelines, inputs, strict=True)]
    return time_in_turn(calls, rounds=40)
