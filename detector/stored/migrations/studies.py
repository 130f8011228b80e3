"""Upgrades of a study's files: each run's result, the report, and the study's state."""

from statistics import fmean, stdev

from detector.stored.versions import Format, Header


def _result_1_to_2(result: Header) -> Header:
    """Version 1 began with COCO's twelve figures, and gained the next four keys without a new number."""
    absent = dict.fromkeys(("precision", "recall", "per_class", "resampled", "precision_curve", "leak_share", "code"))
    return absent | result


def _report_1_to_2(report: Header) -> Header:
    """Version 1 began without factors, folds and teachers."""
    absent = {
        "effects": [],
        "interactions": [],
        "split": "val",
        "folds": 1,
        "validation_groups": report["validation_images"],
        "earlier_seeds": [],
    }
    upgraded = {
        "settings": {"teacher": None} | report["settings"],
        "variants": [_variant_1_to_2(variant) for variant in report["variants"]],
    }
    return absent | report | upgraded


def _variant_1_to_2(variant: Header) -> Header:
    scores = [ap for ap in variant["ap"] if ap is not None]
    metrics = {}
    if scores:
        metrics["ap"] = {"mean": fmean(scores), "sd": stdev(scores) if len(scores) > 1 else None}
    return {"metrics": metrics, "deployed_gflops": variant["gflops"]} | variant


def _report_2_to_3(report: Header) -> Header:
    """Its runs were made by other code than today's, so it can be shown, but not continued."""
    note = (
        "These results were stored by an earlier release, for the code and data of that time, and nothing has been "
        "trained now. To train the study again, choose another --out."
    )
    variants = [variant | {"code_known": False} for variant in report["variants"]]
    return report | {"variants": variants, "notes": [note]}


def _timings_1_to_2(timings: Header) -> Header:
    """Version 1 held medians with no spread, so a search measures them again."""
    return {}


def _state_1_to_2(state: Header) -> Header:
    """A study that named no model and no weights trained `default` from scratch."""
    return {"default_model": "default", "reported_seeds": []}


RESULT = Format([_result_1_to_2])
REPORT = Format([_report_1_to_2, _report_2_to_3])
STATE = Format([_state_1_to_2])
SEARCH_REPORT = Format([])
TIMINGS = Format([_timings_1_to_2])  # of a search
UNWRITTEN_STATE = {"format": 1}  # version 1 had no file, so this stands for a folder that has runs and no state
