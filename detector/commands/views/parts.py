"""Lines and figures that several views share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from detector.runtime.display import View

if TYPE_CHECKING:
    pass


def points(fraction: float | None) -> str:
    return "-" if fraction is None or fraction < 0 else f"{100 * fraction:.1f}"


def scored_images(images: int | None, left_out: int, leak_share: float | None) -> View:
    """What must stand beside a score for it to mean what it says."""
    from detector.data.splitting.leaks import describe_leak  # `--help` need not import the data's readers

    view: View = []
    if left_out:
        view.append(
            f"Scored on the {images:,} images that the weights have not seen. The other {left_out:,} were trained on, "
            "or are copies of images that were."
        )
    if leak_share:
        view.append(describe_leak(leak_share))
    return view


def labelled(lines: Mapping[str, object]) -> View:
    """Lines whose values start in one column. Those with no value are left out."""
    width = max(map(len, lines)) + 1
    return [f"{label + ':':<{width}} {value}" for label, value in lines.items() if value]
