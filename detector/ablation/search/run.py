"""Run a search in its folder: time the candidates, screen those that fit, confirm the best, and report."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from detector.ablation.analysis import Analysis
from detector.ablation.duration import describe_duration
from detector.ablation.jobs import is_done
from detector.ablation.plan import Planned
from detector.ablation.search import report
from detector.ablation.search.candidates import Candidate, Timer, latency_ratio, list_candidates
from detector.ablation.search.estimate import search_seconds
from detector.ablation.search.folders import command_key
from detector.ablation.search.results import CandidateResult, Searched
from detector.ablation.search.rounds import NO_ATTENTION, Rounds, name_of
from detector.ablation.search.screening import Placement, Screening, make_schedule
from detector.config.settings import SearchSettings
from detector.errors import RunError, UserError
from detector.evaluation.resampling import count_groups
from detector.runtime.outputs import OutputFolder, OutputKind
from detector.runtime.timing import Timing, busy_advice, with_ties
from detector.stored.migrations.studies import SEARCH_REPORT

log = logging.getLogger(__name__)


def run_search(settings: SearchSettings) -> Searched:
    rounds = Rounds(settings)
    candidates = list_candidates(rounds.baseline.model, settings.nodes, settings.kinds)
    rounds.folder.begin(rounds.default_model)
    rounds.folder.note_search(command_key(settings))
    timer = Timer(rounds.baseline, rounds.folder)
    baseline, block_timings = timer.blocks(candidates, check=partial(_budget_as_ratio, settings.budget))
    budget = _budget_as_ratio(settings.budget, baseline)
    blocks = dict(zip(candidates, block_timings, strict=True))
    rows = {candidate: _priced(candidate, block, baseline, budget) for candidate, block in blocks.items()}
    affordable = {key: block for key, block in blocks.items() if isinstance(block, Timing) and not rows[key].dropped}
    log.info(f"With no attention the network takes {baseline} ms. {len(affordable)} of {len(rows)} candidates may fit.")

    schedule = make_schedule(settings.runs, len(affordable))
    costs = _costs(list(affordable.values()), baseline, budget)
    screening = Screening([candidate.node for candidate in affordable], costs, schedule, settings.seed)
    winner: list[Candidate] = []
    if affordable:
        _announce(rounds, screening, list(affordable), baseline)
        winner = _screen(screening, list(affordable), rounds, timer, budget)
        for number, candidate in enumerate(affordable):
            rows[candidate] = _with_effect(rows[candidate], screening, number)
    confirmed = rounds.confirm([[], winner], schedule.confirming_seeds) if winner else rounds.confirm([[]], 1)

    analysis = Analysis(confirmed, [], count_groups(rounds.data.scored(0)[0]))
    difference = analysis.difference("ap", row=1) if winner else None
    is_better = difference is not None and difference.verdict == "better"
    chosen = name_of(winner) if is_better else NO_ATTENTION
    winner_ratio = timer.ratio(winner, budget) if winner else None
    files = {
        "model.yaml": rounds.model_yaml(confirmed[chosen].setup).encode(),
        "weights.safetensors": _first_weights(confirmed[chosen]),
    }
    folder = OutputFolder(rounds.folder.path, OutputKind.SEARCH)
    with rounds.folder.lock:
        result = Searched(
            format=SEARCH_REPORT.version,
            model=folder.path / folder.free_name("model.yaml"),
            weights=folder.path / folder.free_name("weights.safetensors"),
            attention=dict(winner) if is_better else {},
            latency_ratio=winner_ratio.estimate if is_better and winner_ratio else 1.0,
            delta=difference.delta if difference else None,
            interval=difference.interval if difference else None,
            verdict=difference.verdict if difference else None,
            runs=rounds.runs,
            winner=dict(winner),
            winner_latency_ratio=winner_ratio.estimate if winner_ratio else None,
            interval_with_images=difference.interval_with_images if difference else None,
            ap=analysis.mean("ap", chosen),
            baseline_ap=analysis.mean("ap", NO_ATTENTION),
            baseline_latency_ms=baseline.ms,
            budget=budget,
            seeds=len(confirmed[chosen].jobs),
            data=str(settings.require_data()),
            epochs=rounds.epochs,
            screen_epochs=rounds.screen_epochs,
            candidates=list(rows.values()),
            page=folder.path / folder.free_name("report.html"),
            leak_share=analysis.mean("leak_share", chosen),
            failures=rounds.failures,
            winner_latency_range=(winner_ratio.low, winner_ratio.high) if winner_ratio else None,
            baseline_latency_high_ms=baseline.high,
            winner_ap=analysis.mean("ap", name_of(winner)) if winner else None,
            best_screening_ap=max((trial.ap for trial in screening.trials), default=None),
        )
        report.write_report(result, rounds.baseline.model, folder, files)
    return result


def _budget_as_ratio(budget: float | str, baseline: Timing) -> float:
    if not isinstance(budget, str):
        return budget
    ratio = float(budget.removesuffix("ms")) / baseline.ms
    if ratio < 1:
        problem = f"--budget {budget}: with no attention at all, the network takes {baseline} ms on this machine."
        raise UserError(" ".join([problem, *busy_advice([baseline]), "Raise the budget, or lower --imgsz or --scale."]))
    return ratio


def _priced(candidate: Candidate, block: Timing | str, baseline: Timing, budget: float) -> CandidateResult:
    """Only a block that is over the budget by more than the spread is dropped. A finalist is timed again."""
    if isinstance(block, str):
        return CandidateResult(*candidate, latency_ratio=None, dropped=block)
    ratio = latency_ratio(block, baseline, offset=1)
    dropped = "It is over the budget." if ratio.low > budget else None
    return CandidateResult(*candidate, ratio.estimate, dropped, latency_range=(ratio.low, ratio.high))


def _costs(blocks: list[Timing], baseline: Timing, budget: float) -> list[float]:
    """As fractions of the time that the budget leaves. Blocks whose timings overlap cost the same."""
    spare_ms = (budget - 1) * baseline.ms
    return [min(ms / spare_ms, 1) for ms in with_ties(blocks)]


def _announce(rounds: Rounds, screening: Screening, candidates: list[Candidate], latency: Timing) -> None:
    schedule = screening.schedule
    confirming_runs = 2 * schedule.confirming_seeds
    duration = "as Slurm jobs"
    if rounds.local_devices:
        pack = [candidates[number] for number in screening.usual_pack()]
        duration = describe_duration(search_seconds(rounds, schedule, pack, latency))
    log.info(
        f"Up to {schedule.screening_runs} runs screen them and {confirming_runs} confirm the best: {duration}, "
        "less any runs that are reused."
    )


def _screen(
    screening: Screening, candidates: list[Candidate], rounds: Rounds, timer: Timer, budget: float
) -> list[Candidate]:
    """The best placement that fits."""

    def named(placement: Placement) -> list[Candidate]:
        return [candidates[number] for number in placement]

    def score_round(placements: Sequence[Placement], number: int) -> list[float]:
        return rounds.screen([named(placement) for placement in placements], number)

    def fits(placement: Placement) -> bool:
        ratio = timer.ratio(named(placement), budget)
        return ratio is not None and ratio.estimate <= budget

    return named(screening.choose(score_round, fits) or ())


def _with_effect(row: CandidateResult, screening: Screening, number: int) -> CandidateResult:
    runs = sum(number in trial.placement for trial in screening.trials)
    (effect,) = screening.gains([(number,)]).tolist()
    return replace(row, runs=runs, effect=effect if runs else None)


def _first_weights(variant: Planned) -> bytes:
    """The first seed's. The best seed's would flatter the score that stands beside them."""
    job = next(filter(is_done, variant.jobs), None)
    if job is None:
        raise RunError(
            "Every run of the network with no attention failed. Fix the cause above, and repeat the command."
        )
    return job.folder.last.read_bytes()
