"""The results of `check` and `convert`."""

from typing import TYPE_CHECKING

from detector.runtime.display import Table, View, shows

if TYPE_CHECKING:
    from detector.commands.check import Checked, SplitCount
    from detector.commands.convert_data import ConvertedData
    from detector.commands.convert_network import Converted

_CLASS_COLUMNS = 8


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
        if split.per_source:
            view.append(_by_source(split))
    if result.pixel_range is not None:
        view.append(describe(result.pixel_range))
    view += [str(problem) for problem in result.problems] or ["No problems found."]
    return view


def _by_source(split: "SplitCount") -> Table:
    """A few classes get a column each, which shows a batch that lacks one or has two of them swapped."""
    names = [row.name for row in split.per_class]
    has_columns = len(names) <= _CLASS_COLUMNS
    rows = []
    for source in split.per_source:
        by_class = ["unknown" if row.name in source.unknown_classes else row.boxes for row in source.per_class]
        too_small = sum(row.too_small for row in source.per_class)
        classes = by_class if has_columns else [len(names) - len(source.unknown_classes)]
        rows.append((source.name, source.images, source.backgrounds, source.boxes, too_small, *classes))
    return Table(
        ["source", "images", "with no boxes", "boxes", "too small", *(names if has_columns else ["classes"])], rows
    )


@shows("ConvertedData")
def converted_data(result: "ConvertedData") -> View:
    rows = [(name, images, result.boxes[name]) for name, images in result.images.items()]
    view: View = [
        Table(["split", "images", "boxes"], rows),
        f"Wrote {result.out}, with {len(result.classes):,} classes.",
    ]
    if "val" not in result.images:
        view.append("It has no validation split, which most other trainers need.")
    return view


@shows("Converted")
def converted(result: "Converted") -> View:
    return [f"Wrote {result.file}: {len(result.nodes)} nodes, at scale {result.scale}. Use it with --model."]
