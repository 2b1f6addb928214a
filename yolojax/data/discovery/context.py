"""The state that a format reader works with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from yolojax.data.discovery.directory_tree import DirectoryTree
from yolojax.data.discovery.index import FileIndex
from yolojax.data.validation.problems import Problem

type SplitPaths = dict[str, list[Path]]  # split -> directories, label files and list files


@dataclass(frozen=True)
class ReadContext:
    """A dataset's files and the caller's options, and what one reader reports about them."""

    tree: DirectoryTree
    get_image_index: Callable[[], FileIndex]
    explicit_splits: SplitPaths  # from `splits`; if empty, splits are inferred
    problems: list[Problem] = field(default_factory=list)
    used_files: set[Path] = field(default_factory=set)  # that no annotation refers to, such as class lists

    def format_path(self, path: Path) -> str:
        return "/".join(self.tree.get_relative_parts(path)) or "."
