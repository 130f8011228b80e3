"""The kinds of attention at the nodes of one network, and what each costs in ONNX Runtime."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from detector.ablation.code_keys import code_key
from detector.deploy import onnx_graph
from detector.deploy.latency import time_files
from detector.deploy.network_file import network_file
from detector.errors import RunError, UserError, unknown
from detector.inference.onnx_engine import make_feed, open_session
from detector.model.attention import KINDS, unknown_kind
from detector.model.builder import build
from detector.model.detector import Detector, Slot
from detector.model.layers import fold
from detector.model.spec import change_attention
from detector.model.summary import total_flops
from detector.runtime.timing import Timing, time_in_turn
from detector.stored.studies import StudyFolder
from detector.training.setup import Setup

log = logging.getLogger(__name__)

# A frame memory needs video, and the other two only repeat `area` and `cbam` as Ultralytics' files have them.
_NOT_BY_DEFAULT = "temporal", "a2", "ultralytics_cbam"
_BACKBONE_OUTPUTS = "p2", "p3", "p4", "p5", "p6"
RATIO_ROUNDS = 100, 400  # to time a finalist; the second where the budget lies within the spread of the first


class Candidate(NamedTuple):
    node: str
    kind: str

    def __str__(self) -> str:
        return f"{self.kind} on {self.node}"


def list_candidates(model: Detector, nodes: Sequence[str] | None, kinds: Sequence[str] | None) -> list[Candidate]:
    by_name = model.named_nodes
    if nodes is None:
        backbone = [
            name for name in _BACKBONE_OUTPUTS if name in by_name and by_name[name].wiring.stride in model.levels
        ]
        nodes = [*backbone, *model.architecture.spec.head]
    if kinds is None:
        kinds = [kind for kind in KINDS if kind not in _NOT_BY_DEFAULT]
    for node in set(nodes) - by_name.keys():
        raise UserError(f"--nodes: {unknown('node', node, by_name)}")
    for kind in set(kinds) - KINDS.keys():
        raise UserError(f"--kinds: {unknown_kind(kind)}")
    if "temporal" in kinds:
        raise UserError("--kinds: a frame memory changes how a run trains, so ask `ablate --study video` about it.")
    return [Candidate(node, kind) for node in dict.fromkeys(nodes) for kind in dict.fromkeys(kinds)]


def as_attention(placement: Sequence[Candidate]) -> dict[str, list[dict[str, str]]]:
    """As a model YAML has it. Several on one node are a stack."""
    attention: dict[str, list[dict[str, str]]] = {}
    for node, kind in placement:
        attention.setdefault(node, []).append({"type": kind})
    return attention


class _Alone(nn.Module):
    def __init__(self, slot: Slot) -> None:
        super().__init__()
        self.slot = fold(slot.eval()).requires_grad_(False)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        return self.slot(x, {self.slot.attachment.source: source}, None)


class Ratio(NamedTuple):
    """Of a network's latency to that with no attention, with the least and the most that the spreads allow."""

    estimate: float
    low: float
    high: float


def latency_ratio(timing: Timing, baseline: Timing, offset: float = 0) -> Ratio:
    """An `offset` of 1 is for a block that was timed without the network."""
    return Ratio(
        estimate=offset + timing.ms / baseline.ms,
        low=offset + timing.ms / baseline.high,
        high=offset + timing.high / baseline.ms,
    )


class Timer:
    """Times what is added to a network with no attention, always in turn with that network."""

    def __init__(self, baseline: Setup, folder: StudyFolder) -> None:
        self.baseline = baseline
        self.card = baseline.card
        self.folder = folder
        self.code = code_key(baseline)  # an edit to a plugin outdates the timings

    def blocks(
        self, candidates: Sequence[Candidate], check: Callable[[Timing], object]
    ) -> tuple[Timing, list[Timing | str]]:
        """The network's timing, and each candidate's, or the reason why it has none.

        `check` may refuse the network's. Nothing is then stored, so the same command times it again.
        """

        def measure() -> tuple[Timing, list[Timing | str]]:
            network, blocks = self._time_blocks(candidates)
            check(network)
            return network, blocks

        network, blocks = self._once("blocks", candidates, measure)
        return Timing(*network), [block if isinstance(block, str) else Timing(*block) for block in blocks]

    def ratio(self, placement: Sequence[Candidate], budget: float) -> Ratio | None:
        """Of a whole file. None if it cannot be exported."""

        def measure() -> Ratio | None:
            try:
                content = self._file(self._network(placement))
            except RunError as error:
                log.warning(str(error))
                return None
            for rounds in RATIO_ROUNDS:
                without, with_placement = time_files([self._baseline_file, content], self.card.imgsz, rounds)
                ratio = latency_ratio(with_placement, without)
                if not ratio.low <= budget < ratio.high:
                    break
            return ratio

        stored = self._once("network", placement, measure)
        return Ratio(*stored) if stored else None

    def _once(self, what: str, candidates: Sequence[Candidate], measure: Any) -> Any:
        network = self.baseline.record.architecture.model_dump(mode="json")
        card = self.card.model_dump(mode="json", include={"imgsz", "classes", "postprocess"})
        key = hashlib.sha256(json.dumps([what, candidates, network, card, self.code]).encode()).hexdigest()
        return self.folder.timed_once(key, measure)

    def _network(self, placement: Sequence[Candidate]) -> Detector:
        architecture = self.baseline.record.architecture
        spec = change_attention(architecture.spec, as_attention(placement), "search")
        architecture = architecture.model_copy(update={"spec": spec})
        if self.baseline.record.weights:
            architecture = architecture.with_gates(spec.all_attention())
        return build(architecture, len(self.card.classes)).eval()

    def _file(self, model: Detector) -> bytes:
        return network_file(model, self.card, self.card.imgsz)

    @cached_property
    def _baseline_file(self) -> bytes:
        return self._file(self._network([]))

    def _time_blocks(self, candidates: Sequence[Candidate]) -> tuple[Timing, list[Timing | str]]:
        log.info(f"Timing {len(candidates)} candidates in ONNX Runtime. Keep the machine quiet for a minute or two.")
        session = open_session(self._baseline_file, spin=False)
        images = np.zeros((1, *self.card.imgsz, 3), np.uint8)
        calls: dict[object, Any] = {"network": partial(session.run, None, make_feed(session, images))}
        network = self._network([]).deployed(self.card.postprocess.nms)
        network_flops = total_flops(network, torch.zeros(1, 3, *self.card.imgsz))
        graphs: dict[Candidate, object] = {}  # equal blocks on equal maps share one
        problems: dict[Candidate, str] = {}
        for candidate in candidates:
            try:
                layer, inputs = self._block(candidate)
                graphs[candidate] = candidate.kind, *(x.shape for x in inputs.values())
                # ONNX Runtime stores every pair of dense attention, which on a fine map takes gigabytes.
                if total_flops(layer, *inputs.values()) > network_flops:
                    problems[candidate] = "It takes more operations than the whole network does."
                elif graphs[candidate] not in calls:
                    calls[graphs[candidate]] = _onnx_call(layer, inputs)
            except UserError as error:
                problems[candidate] = str(error).rpartition("': ")[2]
            except Exception as error:  # whatever a user's layer raises, or the exporter
                problems[candidate] = f"It cannot be run or exported ({type(error).__name__})."
        timings = dict(zip(calls, time_in_turn(list(calls.values()), rounds=40), strict=True))
        return timings["network"], [problems.get(candidate) or timings[graphs[candidate]] for candidate in candidates]

    def _block(self, candidate: Candidate) -> tuple[nn.Module, dict[str, Tensor]]:
        nodes = self._network([candidate]).named_nodes
        (slot,) = nodes[candidate.node].slots

        def example(name: str) -> Tensor:
            channels, stride = nodes[name].shape
            return torch.ones(1, channels, *(side // stride for side in self.card.imgsz))

        return _Alone(slot), {"x": example(candidate.node), "source": example(slot.attachment.source or candidate.node)}


def _onnx_call(layer: nn.Module, inputs: Mapping[str, Tensor]) -> Any:
    graph: onnx.ModelProto = onnx_graph.slimmed(
        onnx_graph.translate(layer, tuple(inputs.values()), None, [*inputs], [])
    )
    session = open_session(graph.SerializeToString(), spin=False)
    feed = {value.name: inputs[value.name].numpy() for value in session.get_inputs()}  # `source` may be unused
    return partial(session.run, None, feed)
