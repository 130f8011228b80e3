"""The results of `ablate` and `search`."""

from typing import TYPE_CHECKING

from detector.commands.views.parts import labelled
from detector.runtime.display import Table, View, shows

if TYPE_CHECKING:
    from detector.ablation.results import Report
    from detector.ablation.search.results import Searched


_SHOWN_CANDIDATES = 5


@shows("Report")
def study(result: "Report") -> View:
    from detector.ablation.wording import summary

    return summary(result)


@shows("Searched")
def searched(result: "Searched") -> View:
    from detector.ablation.search.report import findings

    trained_candidates = [row for row in result.candidates if row.effect is not None]
    best = sorted(trained_candidates, key=lambda row: -(row.effect or 0))[:_SHOWN_CANDIDATES]
    rows = [(f"{row.kind} on {row.node}", f"{100 * (row.effect or 0):+.1f}", row.runs) for row in best]
    view: View = [Table(["best in screening", "rough mAP gain", "runs"], rows)] if rows else []
    files = labelled({"Model": result.model, "Weights": result.weights, "Report": result.page})
    return [*view, *findings(result), *files]
