"""What is lost without an attention layer, as `val` and a study's report show it. `ablation.reliance` measures it."""

from dataclasses import dataclass

MOST_IMAGES = 500  # as each layer takes a pass over them
HEADERS = "attention", "mAP50-95 lost without it", "ms"
MEANING = (
    f"Each attention layer was switched off in turn, in trained weights, on up to {MOST_IMAGES} images. That measures "
    "reliance. Only a study that trains without the layer measures what it gains."
)


@dataclass(frozen=True)
class Reliance:
    layer: str  # its node and its kind, such as p5/c2psa
    ap_lost: float  # a fraction, which is negative if the score rises
    latency_ms: float | None  # in ONNX Runtime on this CPU; None if the network cannot be exported

    def cells(self) -> list[str]:
        """Under `HEADERS`."""
        return [self.layer, f"{100 * self.ap_lost:z.1f}", "-" if self.latency_ms is None else f"{self.latency_ms:.2f}"]
