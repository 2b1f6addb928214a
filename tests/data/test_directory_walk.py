import functools

import pytest

from tests.data.samples import write_files
from yolojax.runtime.directory_walk import list_directory, walk_directories, walk_files


@pytest.fixture
def root(tmp_path):
    write_files(
        tmp_path, dict.fromkeys(["z.txt", ".hidden.txt", ".git/x.txt", "a/y.txt", "a/c/x.txt", "b/w.txt"], "")
    )
    (tmp_path / "a/parent").symlink_to(tmp_path)
    (tmp_path / "a/sibling").symlink_to(tmp_path / "b")
    return tmp_path


def get_relative_paths(paths, root):
    return [path.relative_to(root).as_posix() for path in paths]


def test_directories_are_visited_once_in_breadth_first_order(root):
    assert get_relative_paths(walk_directories(root, list_directory), root) == [".", "a", "b", "a/c"]


def test_files_are_visited_once_in_depth_first_order(root):
    assert get_relative_paths(walk_files(root), root) == ["z.txt", "a/y.txt", "a/c/x.txt", "b/w.txt"]


def test_excluded_directory_is_skipped_unless_it_is_the_root(root):
    walk = functools.partial(walk_files, excluded_directory=root / "b")
    assert get_relative_paths(walk(root), root) == ["z.txt", "a/y.txt", "a/c/x.txt"]
    assert get_relative_paths(walk(root / "b"), root) == ["b/w.txt"]


def test_broken_and_cyclic_links_are_listed_as_files(tmp_path):
    (tmp_path / "broken").symlink_to(tmp_path / "missing")
    (tmp_path / "cyclic").symlink_to(tmp_path / "cyclic")
    assert list_directory(tmp_path) == ([], ["broken", "cyclic"])


def test_listing_error_is_raised_or_passed_to_callback_once(tmp_path):
    with pytest.raises(FileNotFoundError):
        list(walk_files(tmp_path / "missing"))
    errors = []
    assert not list(walk_files(tmp_path / "missing", on_error=errors.append))
    assert [error.filename for error in errors] == [str(tmp_path / "missing")]
