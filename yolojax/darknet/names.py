"""Class names and category ids: reading, writing and locating Darknet's `.names` files."""

import contextlib
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from yolojax.darknet.sections import read_text
from yolojax.errors import UserError

log = logging.getLogger(__name__)

_NAMES_FILE_PATTERNS = ("*.names", "*.data", "classes.txt", "labels.txt")


def read_names(path: Path) -> tuple[str, ...]:
    """Read one class name per line from a `.names` file, or from the file that a `.data` file references."""
    lines = read_text(_resolve_names_path(path) if path.suffix == ".data" else path).split("\n")
    return tuple(filter(None, map(str.strip, lines)))


def format_names(names: Sequence[str]) -> str:
    """Return the text of a `.names` file. Raises `UserError` for a blank or multi-line name."""
    for name in names:
        if not name.strip() or "\n" in name or "\r" in name:
            raise UserError(
                f'a .names file has one class per line, so it cannot store {name!r}. Use `format="onnx"`'
            )
    return "".join(f"{name}\n" for name in names)


def _resolve_names_path(data_path: Path) -> Path:
    """Resolve the `names=` entry, which is relative to Darknet's unknown working directory."""
    if match := re.search(r"^[ \t]*names[ \t]*=(.+)", read_text(data_path, errors="replace"), re.MULTILINE):
        declared_path = Path(match[1].strip().replace("\\", "/"))
        for relative_path in (declared_path, declared_path.name, ".." / declared_path):
            if (path := data_path.parent / relative_path).is_file():
                return path
    raise UserError(f"{data_path}: has no names= line that resolves to a file. Pass the .names file instead")


def generate_numbered_names(class_count: int) -> tuple[str, ...]:
    return tuple(map(str, range(class_count)))


def find_names(
    model_paths: Sequence[Path], class_count: int, default_names: tuple[str, ...] = ()
) -> tuple[str, ...]:
    """Find a list of `class_count` names in the directories of `model_paths`.

    The order of precedence is: a file with the same stem, the only list of that length, `default_names`,
    and the class indices.
    """
    same_stem_paths = [path.with_suffix(suffix) for path in model_paths for suffix in (".names", ".data")]
    if candidates := _read_candidate_names(same_stem_paths, class_count):
        return next(iter(candidates))

    sibling_paths = [
        sibling
        for path in model_paths
        for pattern in _NAMES_FILE_PATTERNS
        for sibling in sorted(path.parent.glob(pattern))
    ]
    candidates = _read_candidate_names(sibling_paths, class_count)
    if len(candidates) == 1:
        [(names, path)] = candidates.items()
        log.info("Class names are from %s", path)
        return names
    if default_names:
        return default_names
    if candidates:
        cause = f"{' and '.join(map(str, candidates.values()))} each have {class_count} names"
    else:
        cause = f"its directory has no list of {class_count} names"
    log.warning("%s: classes are numbered, because %s. Specify a file with `names`", model_paths[0], cause)
    return generate_numbered_names(class_count)


def _read_candidate_names(paths: Iterable[Path], class_count: int) -> dict[tuple[str, ...], Path]:
    """Map each distinct list of `class_count` names to the first of `paths` that contains it."""
    candidates: dict[tuple[str, ...], Path] = {}
    for path in paths:
        with contextlib.suppress(UserError, OSError):  # a candidate may be missing or unrelated to the model
            if len(names := read_names(path)) == class_count:
                candidates.setdefault(names, path)
    return candidates


def format_category_ids(category_ids: Sequence[int] | None) -> str:
    """Return a cfg comment that stores COCO `category_ids`, for which Darknet's formats have no field."""
    return f"# category_ids={','.join(map(str, category_ids))}\n" if category_ids else ""


def read_category_ids(cfg: Path, class_count: int) -> tuple[int, ...] | None:
    """Return the ids that `format_category_ids` stored in `cfg`, if there are `class_count` of them."""
    pattern = r"^# category_ids=((-?[0-9]{1,20},)*-?[0-9]{1,20})$"
    match = re.search(pattern, read_text(cfg, errors="replace"), re.MULTILINE)
    category_ids = tuple(map(int, match[1].split(","))) if match else ()
    return category_ids if len(category_ids) == class_count else None
