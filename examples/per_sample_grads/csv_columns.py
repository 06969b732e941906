"""Which row of a table is its header, and which columns are row names, labels and features."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from examples.command_line import InputError
from examples.per_sample_grads.csv_cells import class_name, is_number, is_whole, is_word, value_of

_ROWS_SAMPLED = 500
_FEW_CLASSES = 10
_ROW_NAMES = "(row names)"
_CERTAIN_LABELS = {"label", "labels"}
_LIKELY_LABELS = {"class", "target", "outcome", "y"}
# What pandas and R call a column that they found with no heading.
_PLACEHOLDER = re.compile(r"Unnamed: \d+(\.\d+)*|\.\.\.\d+")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Column(NamedTuple):
    name: str  # its heading, or else its position from 1
    cells: tuple[str, ...]
    is_row_names: bool = False


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def _transposed(rows: Sequence[Row]) -> list[tuple[str, ...]]:
    return list(zip_longest(*(row.cells for row in rows), fillvalue=""))


def split_header(
    rows: list[Row], comments: list[Row], has_header: bool | None, names: Collection[str]
) -> tuple[list[str] | None, list[Row]]:
    """The headings, if any, and the rows of data. `names` are columns that the user has named."""
    sample = rows[:_ROWS_SAMPLED]
    width = Counter(row.filled for row in sample).most_common(1)[0][0]
    counts = Counter(i for row in sample for i, cell in enumerate(row.cells) if is_number(cell))
    numeric = {i for i, count in counts.items() if 2 * count >= len(sample)}

    def is_data(row: Row) -> bool:
        numbers = sum(i in numeric and is_number(cell) for i, cell in enumerate(row.cells))
        return 2 * numbers >= max(len(numeric), 1) and row.filled > 1

    start = next((i for i, row in enumerate(rows) if row.filled >= width and is_data(row)), None)
    if start is None:
        raise InputError("has no rows of numbers; features must be numeric")
    while start and is_data(rows[start - 1]):  # rows with a gap are reported, never skipped
        start -= 1
    if has_header is False:
        return None, rows
    known = _CERTAIN_LABELS | _LIKELY_LABELS | set(map(_key, names))
    if (position := _header_above(rows, start, width, known)) is not None:
        return rows[position].cells, rows[position + 1 :]
    first, *below = rows[start:]
    above = [comment for comment in comments if comment.line < first.line]
    if above and above[-1].filled == width and not any(map(is_number, above[-1].cells)):
        return above[-1].cells, rows[start:]  # as np.savetxt writes its header
    if has_header or _is_header_of_numbers(first, _transposed(below), known):
        return first.cells, below
    return None, rows[start:]


def _header_above(rows: list[Row], start: int, width: int, known: set[str]) -> int | None:
    """The position of the header among the titles. No row of data may pass for one of those."""
    wide = [i for i in range(start) if rows[i].filled >= max(width - 1, 2)]
    if not wide:
        if start and (last := rows[start - 1]).filled > 1:
            raise InputError(
                f"line {last.line} has {last.filled} cells, but the rows below it have {width}. "
                f"Put numbers with decimal commas in quotes, or remove it if it is a title"
            )
        return None
    wordy = [i for i in wide if not any(map(is_number, rows[i].cells))] or wide
    line, cells = rows[wordy[-1]]
    name, count = Counter(filter(None, cells)).most_common(1)[0]
    if count > 1:
        raise InputError(f"line {line} is neither numbers nor headings: it has {name!r} twice")
    columns = _transposed(rows[start : start + _ROWS_SAMPLED])

    def fitness(i: int) -> tuple[bool, bool, int]:
        cells = rows[i].cells
        names_a_column = rows[i].filled >= width and any(_key(cell) in known for cell in cells)
        return not _shares_a_word(cells, columns), names_a_column, i

    return max(wordy, key=fitness)


def _shares_a_word(cells: list[str], columns: list[tuple[str, ...]]) -> bool:
    return any(is_word(cell) and cell in below for cell, below in zip(cells, columns, strict=False))


def _is_header_of_numbers(row: Row, columns: list[tuple[str, ...]], known: set[str]) -> bool:
    """Headings that are numbers, such as years or positions, run in order and unlike the data."""
    if _shares_a_word(row.cells, columns) or len({*row.cells} - {""}) < row.filled:
        return False
    words = [*filter(is_word, row.cells)]
    if any(_key(word) in known for word in words):
        return True
    numbers = [*filter(is_number, row.cells)]
    steps = np.diff([*map(value_of, numbers)])
    if len(numbers) < 2 or not columns or not ((steps > 0).all() or (steps < 0).all()):
        return False
    if not row.cells[0] and _are_row_names(columns[0]):
        return True

    def misfits(cell: str, column: tuple[str, ...]) -> bool:
        if _is_categorical(column, len(column) // 2):
            return class_name(cell) not in set(map(class_name, set(column)))
        return is_whole(cell) and not any(map(is_whole, column))

    unlike = any(map(misfits, row.cells, columns))
    even = np.allclose(steps, steps[0]) and (len(steps) > 1 or steps[0] == 1)
    if unlike and even and steps[0] > 0:
        return True
    if unlike or (even and len(steps) > 1):
        raise InputError(
            f"line {row.line} may be headings or an example. Say which, with --header yes or "
            f"--header no"
        )
    return False


def _is_categorical(cells: Sequence[str], most: int) -> bool:
    values = set(cells)
    if not 2 <= len(values) <= min(most, len(cells) // 2):
        return False
    return all(is_whole(name) or not is_number(name) for name in map(class_name, values))


def _are_row_names(cells: Sequence[str]) -> bool:
    """Whole numbers or words that tell rows apart. Those of joined tables start over."""
    distinct = set(cells)
    if all(map(is_whole, distinct)):
        return len(distinct) >= min(len(cells), _FEW_CLASSES + 1)
    return len(distinct) == len(cells) and not any(map(is_number, distinct))


def named_columns(header: list[str] | None, rows: list[Row]) -> list[Column]:
    """The columns, but for those that have neither a heading nor values."""
    columns = _transposed(rows)
    if header is None:
        counts = [tuple(map(str, range(first, first + len(rows)))) for first in (0, 1)]
        used = [i for i, cells in enumerate(columns) if any(cells)]
        is_numbered = len(used) > 2 and columns[0] in counts
        named = [Column(str(i + 1), columns[i]) for i in used]
        return [named[0]._replace(is_row_names=True), *named[1:]] if is_numbered else named
    if any(header[len(columns) :]):
        raise InputError(
            f"the header has more columns than the {len(columns)} of the rows below it"
        )
    lacks_first = len(header) == len(columns) - 1 and header[0] and all(columns[-1])
    if lacks_first and len(set(columns[0])) == len(rows) and _are_row_names(columns[0]):
        header = ["", *header]  # as R's write.table writes it
    named = []
    for i, (name, cells) in enumerate(zip_longest(header[: len(columns)], columns, fillvalue="")):
        if name and not _PLACEHOLDER.fullmatch(name):
            named.append(Column(name, cells))
        elif any(cells):
            is_row_names = bool(name or not any(header[:i])) and _are_row_names(cells)
            if not (name or is_row_names):
                line = next(row.line for row, cell in zip(rows, cells, strict=True) if cell)
                raise InputError(f"line {line} has a value in column {i + 1}, which has no heading")
            named.append(Column(name or _ROW_NAMES, cells, is_row_names))
    return named


def column_named(name: str, columns: list[Column]) -> Column:
    matches = [column for column in columns if column.name == name]
    matches = matches or [column for column in columns if _key(column.name) == _key(name)]
    if len(matches) != 1:
        listed = ", ".join(column.name for column in columns)
        raise InputError(f"has {len(matches)} columns named {name!r}, among: {listed!r:.200}")
    return matches[0]


def is_text(column: Column) -> bool:
    return any(map(is_word, column.cells)) and not any(map(is_number, column.cells))


def label_column(columns: list[Column]) -> Column:
    """The column named `label`, or else the only one that looks like labels, or else the last."""
    candidates = [column for column in columns if _key(column.name) in _CERTAIN_LABELS]
    last, columns = columns[-1], [column for column in columns if any(column.cells)]
    if not candidates:
        texts = [*filter(is_text, columns)]
        has_x = any(_key(column.name) == "x" for column in columns)
        likely = _LIKELY_LABELS - {"y"} if has_x else _LIKELY_LABELS
        # Text that is not last may be a feature, such as M or F, beside labels that are numbers.
        in_doubt = texts and texts[-1] is not columns[-1]

        def is_candidate(column: Column) -> bool:
            if _key(column.name) in likely:
                return _is_categorical(column.cells, len(column.cells))
            return bool(in_doubt) and _is_categorical(column.cells, _FEW_CLASSES)

        candidates = [column for column in columns if column in texts or is_candidate(column)]
    if len(candidates) > 1:
        raise InputError(
            f"either {candidates[0].name!r} or {candidates[1].name!r} may hold the labels. Name "
            f"their column with --label, and leave out other columns of text with --drop"
        )
    if not (candidates or any(last.cells)):
        raise InputError(f"the last column, {last.name!r}, is empty. Name the labels with --label")
    return candidates[0] if candidates else last
