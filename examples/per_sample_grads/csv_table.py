"""A table of numbers and labels, from CSV as spreadsheets save it."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter

from examples.command_line import InputError

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def read_table(content, label=None, decimal=None):
    """The features, the label and the line of each row."""
    rows, delimiter = _split(_decode(content))
    names, rows = _find_header(rows)
    column = _label_column(names, rows, label)
    features = [i for i, name in enumerate(names) if i != column and name]
    if not features:
        raise InputError("has labels, but no column of features")
    decimal = decimal or _decimal_mark(rows, features, delimiter)

    def number(line, cells, i):
        if not _NUMBER.fullmatch(cells[i]) or (".,".replace(decimal, "")) in cells[i]:
            raise InputError(
                f"line {line}, column {names[i]!r}: expected a number such as 1{decimal}5, "
                f"but found {cells[i]!r:.40}"
            )
        return float(cells[i].replace(",", "."))

    x = [[number(line, cells, i) for i in features] for line, cells in rows]
    for line, cells in rows:
        if not cells[column]:
            raise InputError(f"line {line} has no label")
    return x, [cells[column] for _, cells in rows], [f"line {line}" for line, _ in rows]


def _decode(content):
    marks = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
    for encoding in [marks[content[:2]]] if content[:2] in marks else ["utf-8-sig", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return unicodedata.normalize("NFKC", text).replace("−", "-").rstrip("\x1a")
    raise InputError("is not text. Save it as CSV in UTF-8, or as .npz")


def _split(text):
    """The rows that are not blank, each with its line, and the delimiter that gave them."""
    # The comma comes last, since it may be the decimal mark of a file with another delimiter.
    for delimiter in ";\t|,":
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"line {reader.line_num}: {error}; is a quote left open?") from None
        rows = [(line, cells) for line, cells in rows if any(cells)]
        if 2 * sum(len(cells) > 1 for _, cells in rows) > len(rows):
            return rows, delimiter
    raise InputError("has no rows of values parted by commas, semicolons or tabs")


def _find_header(rows):
    """The names of the columns and the rows of data. A column to leave out has no name."""
    width = Counter(sum(map(bool, cells)) for _, cells in rows).most_common(1)[0][0]

    def is_data(cells):
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
        return 2 * numbers >= max(width - 1, 1) and sum(map(bool, cells)) > 1

    full = (i for i, (_, cells) in enumerate(rows) if sum(map(bool, cells)) >= width)
    start = next((i for i in full if is_data(rows[i][1])), None)
    if start is None:
        raise InputError("has no row that is mostly numbers; features must be numeric")
    while start and is_data(rows[start - 1][1]):  # rows with a gap are reported, never skipped
        start -= 1
    above, rows = _split_at_header(rows, start, width)
    length = max(len(cells) for _, cells in rows)
    rows = [(line, cells + [""] * (length - len(cells))) for line, cells in rows]
    columns = list(zip(*(cells for _, cells in rows), strict=True))
    if not above:
        return [str(i + 1) if any(column) else "" for i, column in enumerate(columns)], rows

    names = above + [""] * (length - len(above))
    numberings = [tuple(map(str, range(first, first + len(rows)))) for first in (0, 1)]
    for i, (name, column) in enumerate(zip(names, columns, strict=False)):
        if not name and any(column) and column not in numberings:
            line = next(line for line, cells in rows if cells[i])
            raise InputError(f"line {line} has a value in column {i + 1}, which has no heading")
    if any(names[length:]):
        raise InputError(f"the header has more columns than the {length} of the rows below it")
    return [name if any(column) else "" for name, column in zip(names, columns, strict=False)], rows


def _split_at_header(rows, start, width):
    """The header's cells, if any, and the rows below. No row of data may pass for a heading."""
    sizes = [sum(map(bool, cells)) for _, cells in rows[:start]]
    wide = [i for i, size in enumerate(sizes) if size >= max(width - 1, 2)]
    if not wide:
        if sizes and sizes[-1] > 1:
            raise InputError(
                f"line {rows[start - 1][0]} has {sizes[-1]} cells, but the rows below it have "
                f"{width}. Put numbers with decimal commas in quotes, or remove it if it is a title"
            )
        return [], rows[start:]
    wordy = [i for i in wide if not any(map(_NUMBER.fullmatch, rows[i][1]))]
    position = (wordy or wide)[-1]
    line, header = rows[position]
    name, count = Counter(filter(None, header)).most_common(1)[0]
    if count > 1:
        raise InputError(f"line {line} is neither numbers nor headings: it has {name!r} twice")
    return header, rows[position + 1 :]


def _label_column(names, rows, label):
    if label is None:
        named = [i for i, name in enumerate(names) if name]
        texts = [i for i in named if not any(_NUMBER.fullmatch(cells[i]) for _, cells in rows)]
        if len(texts) > 1:
            listed = " and ".join(repr(names[i]) for i in texts[:2])
            raise InputError(f"the columns {listed} hold no numbers, and only labels may be text")
        return (texts or named)[-1]
    matches = [i for i, name in enumerate(names) if name.casefold() == label.casefold()]
    if len(matches) != 1:
        listed = ", ".join(filter(None, names))
        raise InputError(f"has {len(matches)} columns named {label!r}, among: {listed!r:.200}")
    return matches[0]


def _decimal_mark(rows, features, delimiter):
    marked = [
        (line, cells[i])
        for line, cells in rows
        for i in features
        if _NUMBER.fullmatch(cells[i]) and re.search("[.,]", cells[i])
    ]
    for _, cell in marked:
        if not _GROUPED.fullmatch(cell) or (delimiter == "," and "." in cell):
            return "," if "," in cell else "."
    if marked:
        line, cell = marked[0]
        raise InputError(
            f"line {line}: the mark in {cell!r} may be decimal or may part thousands. If it is "
            f"decimal, say so with --decimal; if not, save the file without it"
        )
    return "."
