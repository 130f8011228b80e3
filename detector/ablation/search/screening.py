"""Choose one placement from many candidates in few runs. Nothing here trains: the caller says how a round is scored.

A screening run carries several candidates at once, and a regression tells their effects apart. Each round keeps the
best of them (successive halving), and the finalists are tried as they would be deployed. A winner of several blocks is
then pruned.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Placement = tuple[int, ...]  # candidates, by their numbers, in rising order
ScoreRound = Callable[
    [list[Placement], int], list[float]
]  # each one's AP in the round of that number; NaN if it failed

CONFIRMING_FRACTION = 0.28  # of the runs. Five seeds a side show a gain of three times the noise nine times in ten.
FINALISTS = 4
KEPT_FRACTION = 0.4  # of the candidates, after each round
FULL_BUDGET_AP = 0.0025  # what a placement must gain over a free one to be worth the whole budget
EXTRA_BLOCK_AP = 0.0075  # and what each block after the first must gain, or it would ride on the first one's gain
EXTRA_BLOCK_FRACTION = 0.1  # of the whole gain, if that is more. Large gains vary more between seeds.
MOST_PRUNED_FRACTION = 0.15  # of the whole gain, that pruning may give up for that reason
PRUNING_ROUND_RUNS = 2
COST_STEP = 0.25  # of the budget. Candidates that shared their runs tie, and noise in a timing should not part them.

# Prior variances, in units of the variance of one run's noise.
_EFFECT = 1.0  # of a candidate
_INTERACTION = 0.25  # of a placement, beyond the sum of its candidates
_SEED = 0.1  # of what the runs of one round share
_LEVEL = 1e4  # of the AP with no attention, which is unknown


class Trial(NamedTuple):
    placement: Placement
    round: int
    ap: float


@dataclass(frozen=True)
class Schedule:
    """How the runs are spent."""

    halving_runs: list[int]  # in each round
    finalists: int
    final_rounds: int
    spare_runs: int  # for pruning. With several final rounds, it takes the place of the last one.
    confirming_seeds: int  # for the winner, and as many for the network with no attention

    @property
    def screening_runs(self) -> int:
        return sum(self.halving_runs) + self.finalists * self.final_rounds + self.spare_runs


def make_schedule(runs: int, candidates: int) -> Schedule:
    """`runs` is 8 or more."""
    seeds = max(round(CONFIRMING_FRACTION * runs / 2), 2)
    left = runs - 2 * seeds
    final_runs = max(left // 3, 2)
    finalists = min(FINALISTS, final_runs, candidates)
    final_rounds = final_runs // finalists if finalists > 1 else 0
    left -= finalists * final_rounds
    has_combination = finalists == FINALISTS  # it is the last of them
    spare_runs = PRUNING_ROUND_RUNS if has_combination and final_rounds == 1 else 0
    left -= spare_runs
    if candidates <= finalists:
        halving_runs = []
    elif left < 8:
        halving_runs = [left]
    else:
        first_round = math.ceil(0.6 * left)
        halving_runs = [first_round, left - first_round]
    return Schedule(
        halving_runs=halving_runs,
        finalists=finalists,
        final_rounds=final_rounds,
        spare_runs=spare_runs,
        confirming_seeds=seeds,
    )


def _parts(ranked: list[int], halve: bool) -> list[Placement]:
    """Of a placement whose best candidates come first: its halves, or itself without either of its weakest two."""
    middle = (len(ranked) + 1) // 2
    parts = [ranked[:middle], ranked[middle:]] if halve else [ranked[:-1], [*ranked[:-2], ranked[-1]]]
    return [tuple(sorted(part)) for part in parts]


class Screening:
    def __init__(self, nodes: Sequence[str], costs: Sequence[float], schedule: Schedule, seed: int) -> None:
        """Each candidate has its node, and its cost as a fraction of what the budget leaves."""
        self.nodes = nodes
        self.costs = costs
        self.schedule = schedule
        self.random = np.random.default_rng(seed)
        self.trials: list[Trial] = []
        self.runs = 0  # with those that failed

    def choose(self, score_round: ScoreRound, fits: Callable[[Placement], bool]) -> Placement | None:
        """`fits` times a whole network. It is asked only about would-be finalists, and None says that none fits."""
        survivors = list(range(len(self.nodes)))
        for number, runs in enumerate(self.schedule.halving_runs):
            no_attention: list[Placement] = [()] if number == 0 and runs > 3 else []
            packs = self._packs(survivors, runs - len(no_attention), self._pack_size)
            self._try([*no_attention, *packs], number, score_round)
            kept = max(math.ceil(KEPT_FRACTION * len(survivors)), self.schedule.finalists)
            survivors = self._ranked(survivors)[:kept]

        finalists = self._finalists(fits)
        if len(finalists) < 2:
            return finalists[0] if finalists else None
        for number in range(self.schedule.final_rounds):
            self._try(finalists, self._first_final + number, score_round)
            leader = self._leader(finalists)
            if len(leader) > 1 and number + 2 >= self.schedule.final_rounds:
                return self._pruned(leader, self._first_final + number + 1, score_round)
        return self._leader(finalists)

    def usual_pack(self) -> Placement:
        """One like those of the first round, with their median cost. The screening itself is left as it was."""
        candidates = list(range(len(self.nodes)))
        packs: list[Placement] = [(candidate,) for candidate in candidates]
        if self.schedule.halving_runs:
            packs = copy.deepcopy(self)._packs(candidates, self.schedule.halving_runs[0], self._pack_size)
        return sorted(packs, key=self.cost)[len(packs) // 2]

    @property
    def _pack_size(self) -> int:
        return math.ceil(len(self.nodes) / max(sum(self.schedule.halving_runs[:1]) - 1, 1))

    @property
    def _first_final(self) -> int:
        return len(self.schedule.halving_runs)

    def _final_scores(self) -> dict[Placement, float]:
        """The mean AP of each placement that was tried as it would be deployed."""
        scores: dict[Placement, list[float]] = {}
        for trial in self.trials:
            if trial.round >= self._first_final:
                scores.setdefault(trial.placement, []).append(trial.ap)
        return {placement: float(np.mean(aps)) for placement, aps in scores.items()}

    def _leader(self, finalists: list[Placement]) -> Placement:
        finished = [placement for placement in finalists if placement in self._final_scores()] or finalists
        return finished[int(self._merits(finished).argmax())]

    def _pruned(self, winner: Placement, number: int, score_round: ScoreRound) -> Placement:
        """Try ever smaller parts of it, from the round of that number on, for as long as the runs last."""
        whole = winner
        halve = True
        while self.runs + PRUNING_ROUND_RUNS <= self.schedule.screening_runs:
            parts = _parts(self._ranked(whole), halve)
            self._try(parts, number, score_round)
            best = self._best_of(winner, parts)
            halve = best != winner and len(best) > 1  # or else the same whole is tried in another way
            whole = best if halve else whole
            number += 1
        return self._best_of(winner, list(self._final_scores()))

    def _best_of(self, winner: Placement, others: Sequence[Placement]) -> Placement:
        """The best of the smaller `others`, if the winner's further blocks add too little to it.

        The regression adds effects up, so it overrates blocks that each do the same job. The runs' own scores do
        not, but they are noisier. So blocks stay only if both say that they are needed.
        """
        scores = self._final_scores()
        smaller = [placement for placement in others if len(placement) < len(winner) and placement in scores]
        if not smaller or winner not in scores:
            return winner
        winner_gain, *gains = self.gains([winner, *smaller])
        losses = np.minimum(winner_gain - np.array(gains), [scores[winner] - scores[other] for other in smaller])
        whole_gain = max([winner_gain, *(scores[winner] - trial.ap for trial in self.trials if not trial.placement)])
        removed = np.array([len(winner) - len(other) for other in smaller])
        allowances = removed * max(EXTRA_BLOCK_AP, EXTRA_BLOCK_FRACTION * whole_gain)
        limits = np.maximum(removed * EXTRA_BLOCK_AP, MOST_PRUNED_FRACTION * whole_gain)
        merits = np.where(losses <= limits, allowances - losses, -np.inf)
        return smaller[int(merits.argmax())] if merits.max() >= 0 else winner

    def _try(self, placements: list[Placement], number: int, score_round: ScoreRound) -> None:
        distinct = list(dict.fromkeys(placements))
        self.runs += len(distinct)
        for placement, ap in zip(distinct, score_round(distinct, number), strict=True):
            if not math.isnan(ap):
                self.trials.append(Trial(placement=placement, round=number, ap=ap))

    def _packs(self, candidates: list[int], runs: int, size: int) -> list[Placement]:
        """Deal the candidates out, so that all are tried equally often, in new combinations and one a node."""
        size = max(min(size, len(candidates) // 3), math.ceil(len(candidates) / runs))
        packs: list[list[int]] = [[] for _ in range(runs)]
        partners: dict[int, set[int]] = {candidate: set() for candidate in candidates}
        for _ in range(runs * size // len(candidates)):
            for candidate in self.random.permutation(candidates).tolist():
                open_packs = [pack for pack in packs if candidate not in pack]
                crowding = [self._crowding(candidate, pack, partners[candidate]) for pack in open_packs]
                pack = open_packs[int(np.argmin(crowding))]
                for other in pack:
                    partners[other].add(candidate)
                    partners[candidate].add(other)
                pack.append(candidate)
        return [tuple(sorted(pack)) for pack in packs if pack]

    def _crowding(self, candidate: int, pack: list[int], partners: set[int]) -> float:
        on_its_node = sum(self.nodes[other] == self.nodes[candidate] for other in pack)
        return len(pack) + 0.9 * on_its_node + 1.5 * len(partners.intersection(pack))

    def _ranked(self, candidates: Sequence[int]) -> list[int]:
        merits = self._merits([(candidate,) for candidate in candidates])
        return [candidates[place] for place in np.argsort(-merits, kind="stable")]

    def _finalists(self, fits: Callable[[Placement], bool]) -> list[Placement]:
        """The best single candidates, and the best of them together."""
        ranked = self._ranked(range(len(self.nodes)))
        contenders: list[Placement] = [(candidate,) for candidate in ranked[: 3 * FINALISTS]]
        if len(combination := self._combination(ranked)) > 1:
            contenders.insert(FINALISTS - 1, combination)
        finalists: list[Placement] = []
        for placement in contenders:
            if len(finalists) < self.schedule.finalists and fits(placement):
                finalists.append(placement)
        return finalists

    def _combination(self, ranked: list[int]) -> Placement:
        """One a node, of those that seem to gain half as much as the best does, for as long as the budget lasts."""
        gains = self.gains([(candidate,) for candidate in ranked])
        chosen: list[int] = []
        for candidate, gain in zip(ranked, gains, strict=True):
            is_free = all(self.nodes[other] != self.nodes[candidate] for other in chosen)
            if gain > max(gains[0] / 2, 0) and is_free and self.cost((*chosen, candidate)) <= 1:
                chosen.append(candidate)
        return tuple(sorted(chosen))

    def cost(self, placement: Placement) -> float:
        return sum(self.costs[candidate] for candidate in placement)

    def _merits(self, placements: Sequence[Placement]) -> np.ndarray:
        costs = np.array([round(self.cost(placement) / COST_STEP) * COST_STEP for placement in placements])
        extra_blocks = np.array([len(placement) - 1 for placement in placements])
        return self.gains(placements) - FULL_BUDGET_AP * costs - EXTRA_BLOCK_AP * extra_blocks

    def gains(self, placements: Sequence[Placement]) -> np.ndarray:
        """Each one's AP over no attention, as the trials so far suggest: a Bayesian ridge regression's prediction."""
        if not self.trials:
            return np.zeros(len(placements))
        tried = [trial.placement for trial in self.trials]
        rounds = np.array([trial.round for trial in self.trials])
        scores = np.array([trial.ap for trial in self.trials])
        noise = np.eye(len(tried)) + _SEED * (rounds[:, None] == rounds) + _LEVEL
        weights = np.linalg.solve(self._covariance(tried, tried) + noise, scores - scores.mean())
        return self._covariance(placements, tried) @ weights

    def _covariance(self, rows: Sequence[Placement], columns: Sequence[Placement]) -> np.ndarray:
        shared_candidates = self._membership(rows) @ self._membership(columns).T
        is_same = np.array([[bool(row) and row == column for column in columns] for row in rows])
        return _EFFECT * shared_candidates + _INTERACTION * is_same

    def _membership(self, placements: Sequence[Placement]) -> np.ndarray:
        membership = np.zeros((len(placements), len(self.nodes)))
        for row, placement in zip(membership, placements, strict=True):
            row[list(placement)] = 1
        return membership
