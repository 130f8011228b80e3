"""Choose an export's input size for `--budget`."""

import math
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest

import numpy as np

from detector.data.records import Split
from detector.deploy.budget import Shape, SizeTimer, TriedSize, sides_up_to
from detector.deploy.export import ExportPlan, draft_export, plan_export
from detector.deploy.tracing import Tracer
from detector.preprocess.letterbox import input_shape

SCORED_SIZES = 5
MOST_ENLARGED = 1.25  # times the weights' own size. Much above that, objects are larger than any that they have seen.


def at_size(plan: ExportPlan, shape: Shape) -> ExportPlan:
    return plan_export(plan.settings.model_copy(update={"imgsz": shape}))


def try_sizes(
    plan: ExportPlan,
    tracer: Tracer,
    calibration: Split | None,
    split: Split | None,
    ap_of: Callable[[bytes], float] | None,
) -> list[TriedSize]:
    """The weights' own size and the likeliest that fit, the largest first. `ap_of` scores a file on `split`."""
    settings = plan.settings
    assert settings.budget is not None
    own = plan.header.imgsz
    whole_images = None if plan.header.preprocess.tile else split
    picture = _fullest_image(whole_images) if whole_images else None
    timer = SizeTimer(
        settings.budget,
        lambda shape: draft_export(at_size(plan, shape), tracer, calibration),
        settings.threads,
        picture,
    )
    timer.timing(own)  # it is traced first, as the others are made from it

    aspects = [_usual_aspect(whole_images), 1.0] if whole_images else [own[0] / own[1]]
    largest = max(own) * (MOST_ENLARGED if split else 1)
    stride = plan.model.stride
    sides = sides_up_to(int(largest // stride) * stride, stride)
    fitting = [timer.fitting([input_shape(side, aspect, stride) for side in sides]) for aspect in aspects]
    unscored_sizes = 1 if timer.fits(own) else 2  # with no AP to go by, the largest that fits is the best
    shapes = _shortlist(own, fitting)[: SCORED_SIZES if split else unscored_sizes]
    if not any(map(timer.fits, shapes)):
        raise timer.refusal()
    timer.warn_if_busy()
    return [
        TriedSize(shape, timer.timing(shape).ms, timer.fits(shape), ap_of(timer.file(shape)) if ap_of else None)
        for shape in sorted(shapes, key=math.prod, reverse=True)
    ]


def best_size(tried: Sequence[TriedSize]) -> TriedSize:
    """Of two with the same AP, the faster."""
    return max((size for size in tried if size.fits), key=lambda size: (size.ap or 0, -size.latency_ms))


def _shortlist(own: Shape, fitting: Sequence[Sequence[Shape]]) -> list[Shape]:
    """Each aspect in turn gives its largest size, and then those from the weights' own side down."""
    ranked = [[*shapes[:1], *(shape for shape in shapes if max(shape) <= max(own))] for shapes in fitting]
    in_turn = chain.from_iterable(zip_longest(*map(dict.fromkeys, ranked)))
    return list(dict.fromkeys([own, *filter(None, in_turn)]))


def _usual_aspect(split: Split) -> float:
    heights, widths = split.images.sizes.T
    return float(np.quantile(heights / widths, 0.5, method="nearest"))


def _fullest_image(split: Split) -> np.ndarray:
    counts = np.bincount(split.objects.images, minlength=len(split))
    return split.images.read(int(counts.argmax()))
