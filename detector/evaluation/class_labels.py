"""Which of the data's classes each of a model's classes is scored as."""

import logging
from collections.abc import Sequence

import numpy as np

from detector.config.class_mapping import ClassMapping, renamed
from detector.data.records import Split
from detector.errors import UserError, some
from detector.ops.categories import Category, match_classes, match_names, rename_to_type

log = logging.getLogger(__name__)

NOT_SCORED = -1  # in place of the label of a class that the data lacks
_LISTED = 8  # classes of each side, in a message


def data_labels(model_classes: Sequence[Category], classes: Sequence[Category], mapping: ClassMapping) -> np.ndarray:
    """For each of the model's classes, its position in the data's, or `NOT_SCORED`."""
    labels = labels_by_name([category.name for category in model_classes], classes, mapping)
    matches = match_classes(classes, model_classes)  # which also serves weights that name no class
    labels[list(matches.values())] = list(matches)
    return labels


def labels_by_name(names: Sequence[str], classes: Sequence[Category], mapping: ClassMapping) -> np.ndarray:
    """A name that the data no longer has is mapped as its labels were, so several may become one class."""
    data_names = [category.name for category in classes]
    unmapped = match_names(names, data_names)
    labels = np.full(len(names), NOT_SCORED)
    for position, new_name in enumerate(renamed(names, mapping.rename)):
        if position in unmapped:
            labels[position] = unmapped[position]
        elif mapping.single_class and (not mapping.classes or match_names([new_name], mapping.classes)):
            labels[position] = 0
        elif new_name != names[position]:
            labels[position] = match_names([new_name], data_names).get(0, NOT_SCORED)
    return labels


def checked_labels(model_classes: Sequence[Category], classes: Sequence[Category], split: Split) -> np.ndarray:
    """As `data_labels`, and say what does not match."""
    labels = data_labels(model_classes, classes, split.mapping)
    model_names = [category.name for category in model_classes]
    names = [category.name for category in classes]
    missing = [names[label] for label in np.setdiff1d(np.arange(len(names)), labels)]
    spare = [model_names[position] for position in np.flatnonzero(labels == NOT_SCORED)]
    if len(missing) == len(names):
        raise UserError(
            f"The model's classes ({some(model_names, _LISTED)}) and those of {split.source} "
            f"({some(names, _LISTED)}) have no name in common. If they are the same things, give the data's classes "
            f"the model's names, as in {rename_to_type(missing, spare)}. Otherwise, score the model on its own data, "
            "or fine-tune it with `detector train --weights`."
        )
    if match_classes(classes, model_classes) and not match_names(names, model_names):
        log.info("The weights do not name their classes, so they are matched to the data's in the order of its ids.")
    if missing:
        advice = ""
        if spare:
            advice = (
                f" The data has none named {some(spare, _LISTED)}. If some are the same, rename the data's, as in "
                f"{rename_to_type(missing, spare)}."
            )
        log.warning(
            f"The model has no class named {some(missing, _LISTED)}, so all such objects count as missed.{advice}"
        )
    return labels
