"""What a fine-tuning run freezes: the first layers, and BatchNorm's statistics."""

from collections.abc import Container

from detector.model.detector import Detector
from detector.model.layers import Conv


def intact_nodes(model: Detector, loaded: Container[str], max_stride: float = float("inf")) -> list[str]:
    """Those that get the maps that they were trained on, as all the weights up to them were loaded.

    New attention does not count, since it starts as the identity.
    """
    intact: list[str] = []
    for name, node in model.named_nodes.items():
        is_loaded = all(weight in loaded for weight, _ in node.block.named_parameters(f"nodes.{name}.block"))
        reads_intact = node.wiring.type != "backbone" and set(node.wiring.inputs) <= set(intact)
        if is_loaded and reads_intact and node.wiring.stride <= max_stride:
            intact.append(name)
    return intact


def freeze_statistics(model: Detector, loaded: Container[str], in_head: bool) -> None:
    """A few images a batch give noisier statistics than the weights have."""
    intact = intact_nodes(model, loaded)
    parts = [f"nodes.{name}" for name in intact]
    if in_head and set(model.architecture.spec.head) <= set(intact):
        parts.append("head")
    for part in parts:
        for path, layer in model.get_submodule(part).named_modules(prefix=part):
            if isinstance(layer, Conv) and f"{path}.norm.weight" in loaded:
                layer.frozen_statistics = True
                layer.norm.eval()
