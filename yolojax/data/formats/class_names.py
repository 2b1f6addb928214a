"""Class names: their normal form, lists of them, and their mapping to labels."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from yolojax.data.annotations import EXCLUDED, Annotation, Splits
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.files import read_lines
from yolojax.data.validation.problems import FatalProblemError

MAX_CLASSES = 100_000

_CLASS_LIST_PATTERN = re.compile(r".*\.names|_?(classes|labels)\.txt|_darknet\.labels", re.IGNORECASE)
_SPACE_PATTERN = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_ZERO_WIDTH_PATTERN = re.compile("[\u200b\u2060\ufeff]")


def normalize_class_name(name: str) -> str:
    """Return one spelling for names that look identical: with plain spaces and composed accents."""
    if not name.isascii():
        name = _SPACE_PATTERN.sub(" ", _ZERO_WIDTH_PATTERN.sub("", unicodedata.normalize("NFC", name)))
    return name.strip()


def is_class_list(name: str) -> bool:
    """Return whether `name` is a conventional file name for a list of class names."""
    return bool(_CLASS_LIST_PATTERN.fullmatch(name))


def read_class_list(file: Path, context: ReadContext) -> list[str]:
    """Return the name on each line of `file`."""
    context.used_files.add(file)
    lines = read_lines(file)
    for expected_number, (line_number, name) in enumerate(lines, 1):
        if line_number != expected_number:
            message = (
                f"this line is blank, so {name!r} may have the id {expected_number - 1} or "
                f"{line_number - 1}. Remove the line, or write a name in it."
            )
            raise FatalProblemError(file, expected_number, message)
    if not lines:
        raise FatalProblemError(file, None, "the class list is empty. Write one name per line.")
    return [normalize_class_name(name) for _, name in lines]


def find_class_list(context: ReadContext, start: Path | None = None) -> tuple[Path, list[str]] | None:
    """Return the class list nearest to `start` or the root, and its names. Equally near ones must agree."""
    tree = context.tree
    files = [
        directory / name
        for directory in tree.walk_directories(start)
        for name in tree.get_listing(directory).files
        if is_class_list(name)
    ]
    if not files:
        return None
    names = read_class_list(files[0], context)
    for file in files[1:]:
        if len(file.parts) == len(files[0].parts):
            _require_same_classes(file, files[0], names, context)
    return files[0], names


def check_class_lists(source: Path, names: Sequence[str], splits: Splits, context: ReadContext) -> None:
    """Raise if a class list in or above a directory of label files contradicts the `names` from `source`."""
    tree = context.tree
    label_directories = {
        annotation.file.parent for members in splits.values() for annotation in members if annotation.file
    }
    ancestors = {path for directory in label_directories for path in directory.parents}
    for directory in sorted(
        label_directories | {path for path in ancestors if path.is_relative_to(tree.root)}
    ):
        for name in filter(is_class_list, tree.get_listing(directory).files):
            # Darknet's data directory has the .names files of several datasets.
            is_unrelated = name.lower().endswith(".names") and directory not in label_directories
            if not (is_unrelated and not is_class_list(source.name)) and directory / name != source:
                _require_same_classes(directory / name, source, names, context)


def _require_same_classes(file: Path, source: Path, names: Sequence[str], context: ReadContext) -> None:
    """One list may extend the other, as labelling tools append to theirs."""
    for index, (name, expected) in enumerate(zip(read_class_list(file, context), names, strict=False)):
        if name.casefold() != expected.casefold():
            message = (
                f"its class names differ from those in {source}: class {index} is {name!r} here, and "
                f"{expected!r} there. Correct or remove one of the lists."
            )
            raise FatalProblemError(file, index + 1, message)


class ClassRegistry:
    """Gives provisional labels to the classes that label files name, until `finalize` orders them."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._label_by_name: dict[str, int] = {}
        self._declared_names: dict[str, None] = {}
        self._has_ids = False

    def declare(self, names: Iterable[str]) -> None:
        """Keep the classes `names` in this order, even if they have no boxes."""
        self._declared_names |= dict.fromkeys(filter(None, map(normalize_class_name, names)))

    def get_label(self, name: str) -> int:
        return self._label_by_name.setdefault(normalize_class_name(name), len(self._label_by_name))

    def get_label_by_id(self, class_id: int) -> int:
        """Return the label of an index into the dataset's class list. Without a list, ids are the names."""
        self._has_ids = True
        class_count = len(self._class_list[1]) if self._class_list else MAX_CLASSES
        if not 0 <= class_id < class_count:
            raise ValueError(f"class {class_id} is out of range for {class_count:,} classes. Check the list.")
        if self._class_list:
            return self.get_label(self._class_list[1][class_id])
        self.declare(map(str, range(len(self._declared_names), class_id + 1)))
        return self.get_label(str(class_id))

    def finalize(self, annotations: Iterable[Annotation], splits: Splits) -> list[str]:
        """Relabel `annotations`, and return the declared classes, then the others in `splits`, sorted."""
        if self._has_ids and self._class_list:
            check_class_lists(*self._class_list, splits, self._context)
            self.declare(self._class_list[1])
        names = list(self._label_by_name)
        used_names = {
            names[box.label]
            for split, members in splits.items()
            if split != EXCLUDED
            for annotation in members
            for box in annotation.boxes
        }
        classes = [*self._declared_names, *sorted(used_names - self._declared_names.keys())]
        label_by_name = {name: label for label, name in enumerate(classes)}
        for annotation in annotations:
            for box in annotation.boxes:
                box.label = label_by_name.get(names[box.label], -1)
        return classes

    def get_names(self) -> list[str]:
        return list(self._label_by_name)

    @functools.cached_property
    def _class_list(self) -> tuple[Path, list[str]] | None:
        return find_class_list(self._context)
