"""Train a search's placements, as the variants of one small study after another."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from detector.ablation.data import StudyData, lineage, open_study_data
from detector.ablation.executors import choose_devices, local_devices, train_all
from detector.ablation.jobs import stored_scores
from detector.ablation.plan import SIZE_AND_LENGTH, Planned, open_network, plan, variant_settings, with_default_model
from detector.ablation.results import Failure
from detector.ablation.search.candidates import Candidate, as_attention
from detector.ablation.search.sharing import runs_at_once
from detector.ablation.study import Study, Variant
from detector.ablation.user_parts import ProgramParts
from detector.ablation.worker import WorkerSetup
from detector.config.settings import AblateSettings, ManyRunsSettings, SearchSettings
from detector.model import summary
from detector.model.spec import NamedModel, dump_model, read_model
from detector.runtime.console import holding_back_information
from detector.stored.studies import StudyFolder
from detector.training.setup import Setup

log = logging.getLogger(__name__)

NO_ATTENTION = "no attention"
MIN_SCREEN_EPOCHS = 6
_SEEDS_APART = 1000  # Each --seed has this many. The first half confirm, and the second half screen.


def name_of(placement: Sequence[Candidate]) -> str:
    return " + ".join(map(str, placement)) or NO_ATTENTION


@contextmanager
def _without_cost_warnings() -> Iterator[None]:
    """The search chose these blocks itself, and knows from their timings that each fits the budget."""
    level = summary.log.level
    summary.log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        summary.log.setLevel(level)


class Rounds:
    """Making one checks the settings and the data, and writes nothing."""

    def __init__(self, search: SearchSettings) -> None:
        shared = {
            key: getattr(search, key) for key in search.model_fields_set & {*ManyRunsSettings.model_fields, "model"}
        }
        settings = AblateSettings(**shared, study="search", out=search.out, seeds=1)
        self.program_parts = ProgramParts(settings)  # before anything here builds or runs them
        settings.require_data()
        self.devices = choose_devices(settings)
        self.settings = settings.model_copy(update={"device": self.devices[0].partition(":")[0]})
        self.local_devices = local_devices(settings, self.devices)
        self.folder = StudyFolder(Path(search.out).expanduser())
        self.first_seed = search.seed * _SEEDS_APART
        self.failures: list[Failure] = []
        self.runs = 0

        named_model = None if search.model is None else str(search.model)
        study = Study(variants={NO_ATTENTION: Variant(model=named_model)}, factors=[])
        study, self.default_model = with_default_model(study, self.settings, self.folder.read_state().default_model)
        (asked,) = variant_settings(study, self.settings).values()
        network, architecture = open_network(asked)
        self.model = None if network.model is None else str(network.model)
        self.settings = self.settings.model_copy(update={"weights": network.weights, "scale": network.scale})
        self.given_attention = list(architecture.spec.attention)
        self.trained_on = lineage([network])
        self.data = open_study_data(self.settings, self.trained_on)
        self.screening_data = self.data.within_train(self.trained_on)
        self.baseline: Setup = self._plan(self._study([[]]), self.settings, self.data)[NO_ATTENTION].setup
        # The screening trains on fewer images, which must not change these.
        planned = {name: self.baseline.record.plan[name].value for name in SIZE_AND_LENGTH}
        self.settings = self.settings.model_copy(update=planned)
        self.epochs = self.baseline.record.recipe.epochs
        usual_screen_epochs = max(math.ceil(self.epochs / 3), MIN_SCREEN_EPOCHS)
        self.screen_epochs = min(search.screen_epochs or usual_screen_epochs, self.epochs)
        if self.local_devices == ["cpu"] and "runs_per_device" not in search.model_fields_set:
            runs_per_device = runs_at_once(self.baseline, self.screen_epochs)
            self.settings = self.settings.model_copy(update={"runs_per_device": runs_per_device})

    @property
    def screening_fraction(self) -> float:
        """Of a whole run's steps, that a screening run takes."""
        images, screening_images = (len(data.folds[0].splits["train"]) for data in (self.data, self.screening_data))
        return screening_images / images * self.screen_epochs / self.epochs

    @_without_cost_warnings()
    def screening_setup(self, placement: Sequence[Candidate]) -> Setup:
        settings = self.settings.model_copy(update={"epochs": self.screen_epochs})
        with holding_back_information():
            (variant,) = self._plan(self._study([placement]), settings, self.screening_data).values()
        return variant.setup

    def screen(self, placements: Sequence[Sequence[Candidate]], number: int) -> list[float]:
        """One short run of each, scored on a part of the training images."""
        log.info(f"Screening round {number + 1}: {len(placements)} runs of {self.screen_epochs} epochs.")
        study = replace(self._study(placements), first_seed=self.first_seed + _SEEDS_APART // 2 + number, validations=0)
        planned = self._train(study, self.settings.model_copy(update={"epochs": self.screen_epochs}), within_train=True)
        results = [stored_scores(variant.jobs[0]) for variant in planned.values()]
        return [result["ap"] if result else math.nan for result in results]

    def confirm(self, placements: Sequence[Sequence[Candidate]], seeds: int) -> dict[str, Planned]:
        """Whole runs on seeds and validation images that had no part in the choice."""
        log.info(f"Confirming on {seeds} fresh seeds: {' against '.join(map(name_of, reversed(placements)))}.")
        study = replace(self._study(placements), first_seed=self.first_seed, validations=1)
        return self._train(study, self.settings.model_copy(update={"seeds": seeds}), within_train=False)

    def _study(self, placements: Sequence[Sequence[Candidate]]) -> Study:
        removed: Mapping[str, object] = dict.fromkeys(self.given_attention)
        variants = {
            name_of(placement): Variant(model=self.model, attention={**removed, **as_attention(placement)})
            for placement in placements
        }
        return Study(variants=variants, factors=[])

    def _plan(self, study: Study, settings: AblateSettings, data: StudyData) -> dict[str, Planned]:
        return plan(study, settings, data, self.folder.path, self.local_devices)

    @_without_cost_warnings()
    def _train(self, study: Study, settings: AblateSettings, within_train: bool) -> dict[str, Planned]:
        data = self.screening_data if within_train else self.data
        with holding_back_information():  # each run says the same again
            planned = self._plan(study, settings, data)
        setup = WorkerSetup(
            settings=settings, trained_on=self.trained_on, program_parts=self.program_parts, within_train=within_train
        )
        self.failures += train_all(planned, data, setup, self.devices)
        self.runs += sum(len(variant.jobs) for variant in planned.values())
        return planned

    def model_yaml(self, setup: Setup) -> str:
        """It names the family of the searched model's weights, so that later runs get those too."""
        architecture = setup.record.architecture
        family = read_model(self.model).family if self.model else None
        return dump_model(NamedModel(spec=architecture.spec, scale=architecture.scale, family=family))
