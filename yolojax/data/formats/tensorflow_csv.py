"""The CSV of TensorFlow's object detection tutorials: one row per box, with corners in pixels."""

import csv
import io
from pathlib import Path

from yolojax.data.annotations import Annotation, Box
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.files import MAX_SPLIT_FILE_BYTES, read_text
from yolojax.data.formats.class_names import ClassRegistry
from yolojax.data.validation.problems import FatalProblemError

_CORNER_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
REQUIRED_COLUMNS = ("filename", "class", *_CORNER_COLUMNS)


def parse_tensorflow_csv(file: Path, registry: ClassRegistry, context: ReadContext) -> list[Annotation]:
    """Read `file`, whose columns may be in any order. A row with only a file name is a background image."""
    lines = io.StringIO(read_text(file, MAX_SPLIT_FILE_BYTES), newline="").readlines() or [""]
    # A spreadsheet may write a title or "sep=;" above the header, and its delimiter depends on the locale.
    header_index = next((index for index, line in enumerate(lines) if "xmin" in line.lower()), 0)
    rows = csv.reader(lines, delimiter=max(",;\t", key=lines[header_index].count), skipinitialspace=True)
    annotations: dict[str, Annotation] = {}
    line_numbers: dict[str, list[int]] = {}
    try:
        columns = [
            name.strip().lower() for name in next((row for row in rows if rows.line_num > header_index), [])
        ]
        if missing := [name for name in REQUIRED_COLUMNS if name not in columns]:
            raise ValueError(f"the header has no {missing[0]!r}. Expected {','.join(REQUIRED_COLUMNS)}")
        for cells in filter(lambda cells: "".join(cells).strip(), rows):
            if len(cells) != len(columns):
                raise ValueError(f"expected {len(columns)} values, as in the header, got {len(cells)}")
            row = dict(zip(columns, map(str.strip, cells), strict=True))
            if (name := row["filename"]) not in annotations:
                size = _parse_number(row, "width", "0"), _parse_number(row, "height", "0")
                read_line_numbers = line_numbers.setdefault(name, []).copy
                annotations[name] = Annotation(
                    file, Path(name), [], size, read_line_numbers=read_line_numbers
                )
            if any(row[column] for column in REQUIRED_COLUMNS[1:]):
                x0, y0, x1, y1 = (_parse_number(row, column) for column in _CORNER_COLUMNS)
                annotations[name].boxes.append(Box(x0, y0, x1, y1, registry.get_label(row["class"])))
                line_numbers[name].append(rows.line_num)
    except (ValueError, csv.Error) as error:
        raise FatalProblemError(file, rows.line_num, f"{error}.") from None
    return list(annotations.values())


def _parse_number(row: dict[str, str], column: str, default: str = "") -> float:
    try:
        return float((row.get(column) or default).replace(",", "."))
    except ValueError:
        raise ValueError(f"{column} is {row[column]!r}. Expected a number, such as 45 or 45.7") from None
