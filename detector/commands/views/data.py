"""The results of `check` and `convert`."""

from typing import TYPE_CHECKING

from detector.runtime.display import Table, View, shows

if TYPE_CHECKING:
    from detector.commands.check import Checked
    from detector.commands.convert import Converted


@shows("Checked")
def checked(result: "Checked") -> View:
    from detector.preprocess.pixel_range import describe

    view: View = []
    for split in result.splits:
        samples = f" Samples: {split.samples}" if split.samples else ""
        view.append(
            f"{split.name}: {split.images:,} images ({split.backgrounds:,} with no boxes), {split.boxes:,} usable "
            f"boxes, {split.crowds:,} crowd regions.{samples}"
        )
        if split.leak_share:
            view.append(f"{split.leak_share:.1%} of them have a near copy in 'train'.")
        rows = [(row.name, row.boxes, row.small, row.medium, row.large, row.too_small) for row in split.per_class]
        view.append(Table(["class", "boxes", "small", "medium", "large", f"too small at {result.imgsz}"], rows))
    if result.pixel_range is not None:
        view.append(describe(result.pixel_range))
    view += [str(problem) for problem in result.problems] or ["No problems found."]
    return view


@shows("Converted")
def converted(result: "Converted") -> View:
    return [f"Wrote {result.file}: {len(result.nodes)} nodes, at scale {result.scale}. Use it with --model."]
