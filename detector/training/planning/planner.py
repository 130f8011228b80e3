"""Decide each setting once, from the first source that states it.

| Source         | Where                                                            |
|----------------|------------------------------------------------------------------|
| A constraint   | `constraints.RULES`: what the network or another setting forces  |
| Flag or config | The settings                                                     |
| The baseline   | In a study: `shared`                                             |
| The data       | `data_rules.RULES`, which see what the weights store             |
| The weights    | `weights_rules.RULES`                                            |
| A default      | `default_rules.RULES`, or the setting's own default              |

A rule is a function of the `Planner`. It reads other settings as `run["epochs"]`, which decides them first, so the
rules need no order. It returns a value and a reason, or None to leave the setting to the next source.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from detector.config.card import OPTIONS
from detector.config.plan import Choice, Plan, Source
from detector.config.settings import NOT_STORED, TrainSettings
from detector.data.records import Dataset, Split
from detector.data.symmetry.probe import SymmetryProbe
from detector.loss.iou import make_box_loss
from detector.preprocess.letterbox import check_size, input_shape
from detector.training.distributed import World
from detector.training.inputs import training_samples
from detector.training.network import Network
from detector.training.planning import constraints, data_rules, default_rules, weights_rules
from detector.training.planning.rule import Rule

SETTINGS = tuple(name for name in {**TrainSettings.model_fields, **OPTIONS} if name not in NOT_STORED)


class Planner:
    """The data and the networks are opened when a rule first reads them, so a mistake in the flags shows at once."""

    def __init__(
        self,
        settings: TrainSettings,
        networks: Sequence[Network],
        world: World,
        runs: int = 1,
        shared: Plan | None = None,
    ) -> None:
        """The plan must suit all the `networks`, and follows the first where they differ. `runs` share the device."""
        self.settings = settings
        self.world = world
        self.runs = runs
        self._networks = networks
        self._shared = shared or {}
        self._decided: Plan = self.network.decided  # before any rule ran
        self._choices = dict(self._decided)

    def __getitem__(self, name: str) -> Any:
        return self.choice(name).value

    def choice(self, name: str) -> Choice:
        if name not in self._choices:
            self._choices[name] = self._decide(name)
        return self._choices[name]

    def with_choices(self, choices: Plan) -> "Planner":
        """The same run, planned afresh with these decided."""
        other = Planner(self.settings, self._networks, self.world, self.runs, self._shared)
        other._decided = {**self._decided, **choices}
        other._choices |= other._decided
        if "symmetry" in vars(self):
            other.symmetry = self.symmetry
        return other

    def plan(self) -> Plan:
        self.check_settings()
        return {name: self.choice(name) for name in SETTINGS}

    def check_settings(self) -> None:
        """Refuse what can be refused without the data."""
        make_box_loss(self["box_loss"])
        side = self.without_data("imgsz").value
        check_size((side, side), self.network.stride, 2)  # BatchNorm needs several positions
        for name in ("rect", "nms", "iou", "patience"):
            self.choice(name)

    def _decide(self, name: str) -> Choice:
        return (
            self._by_rule(constraints.RULES, name, "default")
            or self.settings.stated(name)
            or self._from_baseline(name)
            or self._by_rule(data_rules.RULES, name, "data")
            or self.without_data(name)
        )

    def without_data(self, name: str) -> Choice:
        """What a setting is unless the data says otherwise."""
        return (
            self.settings.stated(name)
            or self._by_rule(weights_rules.RULES, name, "weights")
            or self._by_rule(default_rules.RULES, name, "default")
            or default_rules.plain_default(name)
        )

    def _from_baseline(self, name: str) -> Choice | None:
        shared = self._shared.get(name)
        if shared is None or shared.source == "data" or shared.value == self.without_data(name).value:
            return shared
        return Choice(shared.value, "config", default_rules.SHARED_BY_STUDY)

    def _by_rule(self, rules: Mapping[str, Rule], name: str, source: Source) -> Choice | None:
        ruling = rules[name](self) if name in rules else None
        return None if ruling is None else Choice(ruling[0], source, ruling[1])

    @property
    def network(self) -> Network:
        return self._networks[0]

    def networks(self, name: str) -> Sequence[Network]:
        """Those that the choice of a setting must suit. A study's variant that sets it has no say."""
        return [network for network in self._networks if not network.settings.stated(name)] or self._networks

    @cached_property
    def dataset(self) -> Dataset:
        return self.network.dataset.with_pixel_range(self["pixel_range"])

    @property
    def train(self) -> Split:
        return self.dataset.splits["train"]

    @cached_property
    def samples(self) -> Split:
        """The training images, or their tiles."""
        return training_samples(self.dataset, self["tile"])

    @cached_property
    def symmetry(self) -> SymmetryProbe:
        return SymmetryProbe(self.train, self.dataset.classes)

    def input_shape(self, imgsz: int) -> tuple[int, int]:
        return input_shape(imgsz, self["aspect"], self.network.stride)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.samples) / (self["batch"] * self["accumulate"]))

    @property
    def steps(self) -> int:
        return self["epochs"] * self.steps_per_epoch
