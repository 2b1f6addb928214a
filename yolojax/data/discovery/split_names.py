"""Inference of splits from the names of directories and label files."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from yolojax.data.annotations import Annotation, Splits, add_to_split
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.naming import SECONDARY_VAL_ALIASES, SPLIT_NAMES, compute_directory_key
from yolojax.data.validation.problems import FatalProblemError

_GENERIC_WORDS = frozenset({"and", "data", "dataset", "set", "split", "subset"})


class AnnotationGroup(NamedTuple):
    """Annotations that must be in one split."""

    parts: Sequence[str]  # the names that may determine it, in ascending precedence
    annotations: list[Annotation]


class _Mention(NamedTuple):
    """A name that contains a split's name."""

    name: str
    split: str
    is_exact: bool  # as in test2017 and test_images, but not field_test
    other_words: frozenset[str]  # equal for cats_train and cats_val


def assign_splits_by_name(
    groups: Sequence[AnnotationGroup], class_names: Collection[str], context: ReadContext
) -> Splits:
    """Assign each group to the split that its path names. Raise a `FatalProblemError` if ambiguous."""
    mentions = _find_mentions(groups, class_names)
    splits_by_words = defaultdict(set)
    for group_mentions in mentions:
        for mention in group_mentions:
            splits_by_words[mention.other_words].add(mention.split)
    confirmed = [
        [mention for mention in group if mention.is_exact or len(splits_by_words[mention.other_words]) > 1]
        for group in mentions
    ]
    splits: Splits = {}
    for group, candidates, confirmed_candidates in zip(groups, mentions, confirmed, strict=True):
        if not (candidates := confirmed_candidates or candidates):
            add_to_split(splits, None, group.annotations, "not assigned by any name or list")
            continue
        mention = candidates[-1]
        if mention.split != "train" and not any(confirmed):
            raise _build_ambiguity_error(mention, group, context)
        add_to_split(splits, mention.split, group.annotations, f"by the name {mention.name}")
    return splits


def _find_mentions(groups: Sequence[AnnotationGroup], class_names: Collection[str]) -> list[list[_Mention]]:
    """Return the mentions in each group's path, except in the names of classes and of the entire dataset."""
    keys = {name: compute_directory_key([name]) for group in groups for name in group.parts}
    has_val = any("val" in key for key in keys.values())
    mention_by_name = {
        name: mention for name, key in keys.items() if (mention := _parse_mention(name, key, has_val))
    }
    class_keys = {compute_directory_key([name]) for name in class_names}
    splits = {mention.split for name, mention in mention_by_name.items() if keys[name] not in class_keys}
    for name, mention in list(mention_by_name.items()):
        is_class = keys[name] in class_keys and not (mention.is_exact and splits - {mention.split})
        if is_class or not (mention.is_exact or any(name not in group.parts for group in groups)):
            del mention_by_name[name]
    # In val/train, where train is also a class, val takes precedence.
    return [
        [
            mention_by_name[name]
            for name in sorted(group.parts, key=lambda name: keys[name] not in class_keys)
            if name in mention_by_name
        ]
        for group in groups
    ]


def _parse_mention(name: str, key: Sequence[str], has_val: bool) -> _Mention | None:
    words = frozenset(word for word in key if not word.isdigit())
    other_words = words - {*SPLIT_NAMES, *SECONDARY_VAL_ALIASES} - _GENERIC_WORDS
    match sorted(words.intersection(SPLIT_NAMES)):
        case [split]:
            return _Mention(name, split, words == {split}, other_words)
        case ["train", "val"]:
            return _Mention(name, "train", False, other_words)
        case [] if not has_val and not words.isdisjoint(SECONDARY_VAL_ALIASES):
            return _Mention(name, "val", False, other_words)
    return None


def _build_ambiguity_error(
    mention: _Mention, group: AnnotationGroup, context: ReadContext
) -> FatalProblemError:
    first = group.annotations[0]
    paths = (path for file in (first.file, first.image) if file for path in (file, *file.parents))
    path = next((path for path in paths if mention.name in (path.name, path.stem)), first.image.parent)
    option = shlex.quote(f"train=.,{mention.split}={context.format_path(path)}")
    message = (
        f"this may be the {mention.split} split, or only have a similar name. Pass `splits={option}` "
        "to read it as that split, or `splits=train=.` to read all images as unsplit."
    )
    return FatalProblemError(path, None, message)
