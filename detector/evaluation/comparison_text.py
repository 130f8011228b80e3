"""A comparison's tables and sentences, for the terminal and the page alike."""

from detector.data.splitting.leaks import describe_leak
from detector.errors import some
from detector.evaluation.comparison import MIN_CLASS_GROUPS, ComparedClass, ComparedModel, Comparison, SharedClasses
from detector.evaluation.floor import learnt_nothing
from detector.runtime import timing
from detector.runtime.display import Table

_DIFFERENCE = "difference", "95% interval", "verdict"
_NAMED_CLASSES = 8  # in a sentence


def model_table(result: Comparison) -> Table:
    rows = []
    for model in result.models:
        scores = [f"{100 * model.ap:.1f}", f"{100 * model.ap50:.1f}", *_difference_cells(model)]
        rows.append([model.name, *scores, str(model.timing or "-"), model.runtime or "-"])
    return Table(["model", "mAP50-95", "mAP50", *_DIFFERENCE, "ms", "runtime"], rows)


def class_tables(result: Comparison) -> list[tuple[str, Table]]:
    """For each model after the first, a title and a table. With one class, they would repeat the models' table."""
    baseline, *others = result.models
    if len(baseline.per_class) < 2:
        return []
    tables = []
    for model in others:
        rows = [
            [row.name, row.boxes, _class_ap(before), _class_ap(row), *_difference_cells(row)]
            for before, row in zip(baseline.per_class, model.per_class, strict=True)
        ]
        table = Table(["class", "boxes", "baseline", "this model", *_DIFFERENCE], rows)
        tables.append((f"mAP50-95 of {model.name}, by class:", table))
    return tables


def _class_ap(row: ComparedClass) -> str:
    return f"{100 * row.ap:.1f}" if row.known else "lacks it"


def _difference_cells(compared: ComparedModel | ComparedClass | SharedClasses) -> list[str]:
    has_interval = compared.interval and compared.verdict != "baseline"
    interval = " to ".join(f"{100 * end:+.2f}" for end in compared.interval or ()) if has_interval else "-"
    return [f"{100 * compared.delta:+.2f}", interval, compared.verdict or "-"]


def findings(result: Comparison) -> list[str]:
    """What one figure for a model hides."""
    baseline, *others = result.models
    lines = []
    for model in others:
        pairs = list(zip(baseline.per_class, model.per_class, strict=True))
        gained = [row.name for before, row in pairs if row.known and not before.known]
        lost = [row.name for before, row in pairs if before.known and not row.known]
        fallen = [f"{row.name} ({100 * row.delta:+.1f})" for _, row in pairs if row.known and row.verdict == "worse"]
        if gained:
            lines.append(f"{model.name} knows {some(gained, _NAMED_CLASSES)}, which the baseline lacks.")
        if lost:
            lines.append(f"{model.name} lacks {some(lost, _NAMED_CLASSES)}, which the baseline knows.")
        if gained or lost:
            lines[-1] += f" {_on_shared_classes(model.shared)}"
        if fallen and model.verdict != "worse":
            lines.append(f"{model.name} is worse than the baseline on {some(fallen, _NAMED_CLASSES)}.")
    return lines


def _on_shared_classes(shared: SharedClasses | None) -> str:
    if shared is None:
        return "They have none of the scored classes in common."
    delta, interval, verdict = _difference_cells(shared)
    classes = "the one class" if len(shared.names) == 1 else f"the {len(shared.names):,} classes"
    judged = f" ({interval}): {verdict}" if shared.verdict else ""
    return f"On {classes} that both know, the difference is {delta}{judged}."


def method(result: Comparison) -> list[str]:
    lines = [f"{model.name}: {describe_leak(model.leak_share)}" for model in result.models if model.leak_share]
    baseline, *others = result.models
    if untrained := [model.name for model in others if learnt_nothing([baseline.ap, model.ap])]:
        lines.append(
            f"No verdict on {some(untrained)}: like {baseline.name}, it scores about 0 mAP. Check that the models "
            "were trained for this data."
        )
    unit = "videos or sets of copies" if result.groups < result.images else "images"
    if any(model.verdict and not row.verdict for model in others for row in model.per_class):
        lines.append(
            f"A class has no verdict if under {MIN_CLASS_GROUPS} {unit} have it, or if both models score about 0 on it."
        )
    lines.append(
        f"The intervals come from resampling {result.groups:,} {unit}. 95% of the time, those of the models all cover "
        "the true difference, and so do those of the classes. They leave out the noise between seeds, so they compare "
        "these weights, and not the recipes that made them. `detector ablate` compares recipes."
    )
    if len({model.runtime for model in result.models} - {None}) > 1:
        lines.append("The models were timed in different runtimes. Export them all to compare their speed.")
    timings = [(model.name, model.timing) for model in result.models if model.timing]
    if len(timings) > 1:
        lines += [*timing.describe_latencies(timings), timing.METHOD]
    return lines
