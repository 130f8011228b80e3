"""Make one list of the classes that several files state, renamed, merged and dropped as the user says."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from detector.config.class_mapping import SINGLE_CLASS, ClassMapping, followed_by, renamed
from detector.data.audit import repeated_objects
from detector.data.records import Findings, Split, id_key
from detector.errors import UserError, misspelt, some
from detector.ops.categories import Category, Id, contested_keys, match_names, rename_to_type, spelling_key

log = logging.getLogger(__name__)

DROPPED = -1  # in place of a label
SHOWN_CLASSES = 24

NewNames = dict[str, str]  # of one source's classes. Those that are dropped have none.


@dataclass(frozen=True)
class MappedNames:
    by_source: list[NewNames]
    mapping: ClassMapping  # for weights to store
    unmatched: str  # what to say of the flags' names that no class has


def map_names(listed: Sequence[NewNames], given: ClassMapping, stored: ClassMapping) -> MappedNames:
    """`listed` has each source's classes, with the names that its own data YAML gives them."""
    mapping = given.laid_over(stored)
    spelt = _spelt_alike(listed, kept_apart=contested_keys(list(mapping.rename)))
    old_names = _distinct(spelt)
    new_names = dict(zip(old_names, renamed(old_names, mapping.rename), strict=True))
    by_source = _spelt_alike([{own: new_names[name] for own, name in names.items()} for names in spelt])
    names = _distinct(by_source)
    _report_stored(stored, given, new_names)

    olds = list(given.rename)
    unmatched = _describe_unmatched("--rename", _missing(_missing(olds, old_names), names), old_names)
    if mapping.classes:
        # A class that was renamed is found by its old name too.
        wanted = [*mapping.classes, *renamed(_missing(mapping.classes, names), mapping.rename)]
        kept = [names[position] for position in match_names(names, wanted)]
        if names and not kept:
            raise UserError(
                f"The data's classes are {some(names, SHOWN_CLASSES)}, and none is among those to keep: "
                f"{some(mapping.classes, SHOWN_CLASSES)}. Give other --classes, or rename them, as with "
                f"`{rename_to_type(names, mapping.classes)}`."
            )
        strangers = _missing(_missing(given.classes, names), old_names)
        unmatched = unmatched or _describe_unmatched("--classes", strangers, names)
        by_source = [{own: name for own, name in names.items() if name in kept} for names in by_source]
    if mapping.single_class:
        by_source = [dict.fromkeys(names, SINGLE_CLASS) for names in by_source]
    return MappedNames(by_source=by_source, mapping=mapping, unmatched=unmatched)


def with_renames_of_yaml(mapping: ClassMapping, listed: Sequence[NewNames]) -> ClassMapping:
    """So that weights read the YAML's sources alike without it. A name that is still in use would be renamed twice."""
    in_use = {spelling_key(name) for name in _distinct(listed)}
    gone = {own: name for names in listed for own, name in names.items() if spelling_key(own) not in in_use}
    return mapping.model_copy(update={"rename": followed_by(gone, mapping.rename)})


def _spelt_alike(by_source: Sequence[NewNames], kept_apart: Iterable[str] = ()) -> list[NewNames]:
    """The first source's spelling serves for all. Where a source has two spellings, each is a class of its own."""
    contested = set(kept_apart).union(*(contested_keys(list(names.values())) for names in by_source))
    spellings: dict[str, str] = {}

    def spelling_of(name: str) -> str:
        key = spelling_key(name)
        return name if key in contested else spellings.setdefault(key, name)

    return [{own: spelling_of(name) for own, name in names.items()} for names in by_source]


def _distinct(by_source: Iterable[NewNames]) -> list[str]:
    return list(dict.fromkeys(name for names in by_source for name in names.values()))


def _missing(names: Sequence[str], others: Sequence[str]) -> list[str]:
    matches = match_names(names, others)
    return [name for position, name in enumerate(names) if position not in matches]


def _describe_unmatched(flag: str, strangers: Sequence[str], names: Sequence[str]) -> str:
    if not strangers:
        return ""
    meant = misspelt(strangers[0], names)
    guess = f" Did you mean '{meant}'?" if meant else ""
    return f"{flag} names {some(strangers, 8)}, but the data's classes are {some(names, SHOWN_CLASSES)}.{guess}"


def _report_stored(stored: ClassMapping, given: ClassMapping, new_names: Mapping[str, str]) -> None:
    """What the weights change of this data, which no flag shows."""
    changed = [old for old, new in new_names.items() if old != new]
    inherited = _missing(changed, list(given.rename))
    applied = ClassMapping(
        rename={old: new_names[old] for old in inherited},
        classes=() if given.classes else stored.classes,
        single_class=stored.single_class and given.single_class is None,
    )
    if applied:
        log.info(f"The classes are read as the weights were trained: {applied}.")


def classes_of(categories: Iterable[Category], order: Sequence[str] = ()) -> list[Category]:
    """Each name once, with its first id unless that is taken. Those that `order` names come first."""
    classes: dict[str, Category] = {}
    taken: set[Id | None] = set()
    for class_id, name in categories:
        if name in classes:
            continue
        if id_key(class_id) in taken:
            class_id = max((key for key in taken if isinstance(key, int)), default=0) + 1
        classes[name] = Category(class_id, name)
        taken.add(id_key(class_id))
    places = match_names(list(classes), order)
    in_order = sorted(enumerate(classes.values()), key=lambda entry: places.get(entry[0], len(order)))
    return [category for _, category in in_order]


def categories_named(split: Split, new_names: NewNames) -> list[Category]:
    return [Category(class_id, new_names[name]) for class_id, name in split.categories if name in new_names]


def relabelled(split: Split, new_names: NewNames, classes: Sequence[Category], findings: Findings) -> Split:
    """With labels that are positions in `classes`, and without the objects of the classes that are dropped."""
    positions = {category.name: position for position, category in enumerate(classes)}
    table = [positions[new_names[name]] if name in new_names else DROPPED for _, name in split.categories]
    objects = replace(split.objects, labels=np.array(table, np.int64)[split.objects.labels])
    is_kept = objects.labels != DROPPED
    if len(set(new_names.values())) < len(new_names):
        doubled = is_kept & repeated_objects(objects) & ~repeated_objects(split.objects)
        message = "boxes that were labelled with two classes that are now one, kept once"
        findings.add("merged_box", message, split.images.files[objects.images[doubled]])
        is_kept &= ~doubled
    return replace(
        split,
        objects=objects.take(is_kept),
        categories=categories_named(split, new_names),
        dropped_categories=[category for category in split.categories if category.name not in new_names],
    )


def joined_by_name(parts: Sequence[Split]) -> Split:
    """Parts of one source. The first has its list of classes, to which the others add only those that they use."""
    first, *others = parts
    used = [part.categories[label] for part in others for label in np.unique(part.objects.labels)]
    names = {category.name for category in first.categories}
    categories = [*first.categories, *classes_of(category for category in used if category.name not in names)]
    unchanged = {category.name: category.name for category in categories}
    others = [relabelled(part, unchanged, categories, Findings(part.name)) for part in others]
    return replace(first.joined(*others), categories=categories)
