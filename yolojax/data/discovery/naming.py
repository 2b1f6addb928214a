"""Naming conventions of dataset directories and files."""

import re
import unicodedata
from collections.abc import Sequence

from yolojax.images import IMAGE_SUFFIXES

SPLIT_NAMES = ("train", "val", "test")
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SECONDARY_VAL_ALIASES = ("eval", "evaluation", "dev")  # these mean val only if nothing else does
# Words for a directory's content type, which differ between a label directory and its image directory.
_CONTENT_TYPE_PATTERN = re.compile(
    r"(jpe?g|png)?(image|img)?s?|(pic|picture|photo)s?|(ann|anno|annot|annotation|label|xml|txt)s?|instances|coco"
)
_IMAGE_AND_LABEL_SUFFIXES = IMAGE_SUFFIXES | {".json", ".txt", ".xml"}


def compute_directory_key(parts: Sequence[str]) -> tuple[str, ...]:
    """Return the normalised words of `parts` except content types: equal for labels/valid and val_images."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", " ".join(parts)).lower()
    words = re.findall(r"[^\W\d_]+|\d+", text)
    return tuple(SPLIT_ALIASES.get(word, word) for word in words if not _CONTENT_TYPE_PATTERN.fullmatch(word))


def infer_split(parts: Sequence[str]) -> str | None:
    """Return the last split that an element of `parts` names exactly, as test2017 does and field_test not."""
    for part in reversed(parts):
        words = {word for word in compute_directory_key([part]) if not word.isdigit()}
        if len(words) == 1 and words.issubset(SPLIT_NAMES):
            return words.pop()
    return None


def get_stem(name: str) -> str:
    """Return `name` without image and label suffixes: "a.1" for both "a.1.JPG" and "a.1.jpg.xml"."""
    name = unicodedata.normalize("NFC", name)  # macOS stores file names in NFD
    while (dot_index := name.rfind(".")) > 0 and name[dot_index:].lower() in _IMAGE_AND_LABEL_SUFFIXES:
        name = name[:dot_index]
    return name


def parse_path_parts(declared_path: str) -> list[str]:
    """Return the components of a POSIX or Windows path."""
    return [part for part in declared_path.replace("\\", "/").split("/") if part not in ("", ".")]
