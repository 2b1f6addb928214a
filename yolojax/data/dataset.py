"""The `Dataset` type that `open_dataset` returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from yolojax.data.validation.problems import Problem
from yolojax.structs import Record


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Mapping[str, Sequence[Record]]):
    """A mapping from split name (`train`, `val` or `test`, if present) to records in a fixed order."""

    splits: Mapping[str, Sequence[Record]]
    classes: tuple[str, ...]  # class names, indexed by `Record.labels`
    format: str  # a key of `FORMATS`, classification or tfds
    root: Path  # the root directory, or the TFDS name
    unsplit: bool = False  # the source has no val or test split
    category_ids: tuple[int, ...] | None = None  # the COCO category id of each class
    problems: tuple[Problem, ...] = ()
    split_sources: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # split -> reason -> images
    is_inspected: bool = False  # `inspect_images` has checked it
    holdout: tuple[str, ...] = ()  # the keys of the val images, if `for_training` took them from train

    def __getitem__(self, split: str) -> Sequence[Record]:
        return self.splits[split]

    def __iter__(self) -> Iterator[str]:
        return iter(self.splits)

    def __len__(self) -> int:
        return len(self.splits)

    def __repr__(self) -> str:
        split_sizes = ", ".join(f"{split}: {len(records):,} images" for split, records in self.items())
        return f"<{self.format} dataset of {len(self.classes):,} classes; {split_sizes}>"
