"""The result of `check_dataset`, and its JSON and text forms."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from yolojax.data.statistics import BoxSizeStatistics, SplitStatistics
from yolojax.data.validation.problems import Problem, group_by_kind


@dataclass(frozen=True, repr=False)
class DatasetReport:
    """The statistics and problems of a dataset. `str` and `repr` return the text of `yolojax check`."""

    root: Path
    format: str
    classes: tuple[str, ...]
    unsplit: bool
    splits: dict[str, SplitStatistics]
    box_sizes: BoxSizeStatistics | None  # None without boxes, and for classification
    anchor_fit: dict[str, float]  # model name -> fraction of boxes whose best anchor has IoU above 0.5
    problems: tuple[Problem, ...]
    sample_grid_path: Path | None  # None if there is a fatal problem, or the cache is read-only
    split_sources: dict[str, dict[str, int]]  # split -> how it was decided -> image count

    @property
    def fatal_problems(self) -> tuple[Problem, ...]:
        """The problems that stop training."""
        return tuple(problem for problem in self.problems if problem.fatal)

    def as_json(self) -> dict[str, Any]:
        """Return the object that `yolojax check --json` prints."""
        size_fields = (
            {"box_sizes": asdict(self.box_sizes), "anchor_fit": dict(self.anchor_fit)}
            if self.box_sizes
            else {}
        )
        return {
            "format": self.format,
            "classes": list(self.classes),
            "splits": {
                split: {
                    "most_boxes" if key == "max_boxes" else key: value
                    for key, value in asdict(statistics).items()
                }
                for split, statistics in self.splits.items()
            },
            "split_sources": self.split_sources,
            **size_fields,
            "problems": [
                problem._asdict() | {"file": str(problem.file), "fatal": problem.fatal}
                for problem in self.problems
            ],
            "contact_sheet": self.sample_grid_path and str(self.sample_grid_path),
        }

    def __repr__(self) -> str:
        return "\n".join(self._format_lines())

    def _format_lines(self) -> Iterator[str]:
        if self.splits:
            yield f"{self.root}: {self.format} format{', not split' if self.unsplit else ''}\n"
            yield from self._format_count_table()
            yield "\nHow the splits were decided"
            for split, sources in self.split_sources.items():
                yield from (f"  {split:<8} {count:,} {source}" for source, count in sources.items())
        if sizes := self.box_sizes:
            yield f"\nBoxes at an input size of {sizes.image_size} pixels"
            for side, (low, median, high) in (("width", sizes.width), ("height", sizes.height)):
                yield f"  {side:<8} median {median:.0f}, 5th to 95th percentile {low:.0f} to {high:.0f}"
            yield f"  sizes    {sizes.small:.0%} small, {sizes.medium:.0%} medium, {sizes.large:.0%} large"
            coverage = ", ".join(f"{fraction:.0%} for {name}" for name, fraction in self.anchor_fit.items())
            yield f"  anchors  best anchor IoU above 0.5: {coverage}"
        for kind, problems in group_by_kind(self.problems).items():
            yield f"\n{kind} ({len(problems):,})"
            yield from (f"  {problem}" for problem in problems)
        if not self.problems:
            yield "\nNo problems."
        if self.sample_grid_path:
            yield f"\nAugmented samples with their boxes: {self.sample_grid_path}"

    def _format_count_table(self) -> Iterator[str]:
        columns = self.splits.values()
        rows = [
            (field.replace("_", " "), [getattr(column, field) for column in columns])
            for field in ("images", "background_images", "boxes")
        ]
        rows += [(f"  {name}", [column.per_class[name] for column in columns]) for name in self.classes]
        title_width = max(len(title) for title, _ in rows)
        yield " " * title_width + "".join(f"{split:>11}" for split in self.splits)
        for title, counts in rows:
            yield f"{title:<{title_width}}" + "".join(f"{count:>11,}" for count in counts)
