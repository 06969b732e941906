"""A table of numbers and labels, from CSV as spreadsheets, pandas, NumPy and R save it."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from examples.command_line import InputError, needing_packages
from examples.per_sample_grads import csv_columns
from examples.per_sample_grads.csv_cells import is_number, value_of
from examples.per_sample_grads.csv_columns import Column, Row

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
# Unicode, and the code pages that Windows saves in. A few labels are too little text to tell these
# from the rarer encodings.
_ENCODINGS = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 "
    "cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp932 cp949 gb18030 big5hkscs"
).split()
_LINES_SNIFFED = 100
_GROUPED = re.compile(r"[+−-]?[1-9]\d{0,2}[.,]\d{3}")


class Options(NamedTuple):
    """What the user has said about the file. Each is worked out from the file if it is None."""

    label: str | None = None
    decimal: str | None = None
    drop: Sequence[str] = ()
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None


class Table(NamedTuple):
    x: np.ndarray
    labels: Sequence[str]
    places: list[str]  # where each example came from, such as "line 7"
    features: Sequence[str] = ()  # the names of the columns of x
    reading: str = ""  # how the file was understood, for the user to check
    may_hide_header: bool = False  # no header was found, so the first example might be one


def read_table(content: bytes, options: Options) -> Table:
    text, encoding = _decoded(content, options.encoding)
    rows, comments, separator = _split(text, options.separator)
    mentioned = [*options.drop, options.label] if options.label else options.drop
    header, rows = csv_columns.split_header(rows, comments, options.header, mentioned)
    if not rows:
        raise InputError("has no rows below its header")
    columns = csv_columns.named_columns(header, rows)

    dropped = [csv_columns.column_named(name, columns) for name in options.drop]
    kept = [column for column in columns if not (column.is_row_names or column in dropped)]
    if sum(any(column.cells) for column in kept) < 2:
        raise InputError("needs a column of labels and at least one of features")
    if options.label:
        label = csv_columns.column_named(options.label, columns)
    else:
        label = csv_columns.label_column(kept)
    features = [column for column in kept if column is not label and any(column.cells)]

    lines = [row.line for row in rows]
    decimal = options.decimal or _decimal_mark(features, lines, separator)
    x = np.transpose([_numbers(column, lines, decimal) for column in features])
    names = [column.name for column in features]
    reading = f"the labels are in column {label.name!r}, and the features in {_listed(names)}"
    used = {*names, label.name}
    if left_out := [column.name for column in columns if column.name not in used]:
        reading += f"; left out: {_listed(left_out)}"
    reading += f" ({'no header; ' * (header is None)}read as {encoding})"
    return Table(x, label.cells, [f"line {line}" for line in lines], names, reading, header is None)


def _listed(names: list[str], most: int = 8) -> str:
    return ", ".join(map(repr, names[:most])) + f" and {len(names) - most} more" * (
        len(names) > most
    )


def _decoded(content: bytes, encoding: str | None) -> tuple[str, str]:
    with needing_packages():
        import chardet

    encoding = (
        encoding
        or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)[
            "encoding"
        ]
    )
    if encoding is None:
        raise InputError("is not text. Save it as CSV in UTF-8, or as .npz")
    try:
        text = content.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(f"is not text in {encoding} ({error}). Name its --encoding") from None
    if "\0" in text:
        raise InputError("is not text: it has a NUL. Save it as CSV in UTF-8, or as .npz")
    return text.removeprefix("\ufeff").rstrip("\x1a"), encoding


def _split(text: str, separator: str | None) -> tuple[list[Row], list[Row], str]:
    """The rows that are not blank, the comments that start with `# `, and the separator."""
    with needing_packages():
        import clevercsv

    lines = [*io.StringIO(text, newline=None)]
    data = ["\n" if line.startswith("# ") else line for line in lines]
    sample = "".join([*filter(str.strip, data)][:_LINES_SNIFFED])
    if separator is None:
        dialect = clevercsv.Sniffer().sniff(sample, [*SEPARATORS.values()])
        separator = dialect and dialect.delimiter
    if not (separator and sample):
        raise InputError(
            "has no rows of values parted by commas, semicolons, tabs or spaces. If it has, name "
            "the --separator"
        )

    if not (rows := _parsed(data, separator)):
        raise InputError("has no rows of values")
    # Quotes are taken out of comments, where they need not be paired.
    comments = [line[2:].replace('"', "") if line.startswith("# ") else "\n" for line in lines]
    return rows, _parsed(comments, separator), separator


def _parsed(lines: list[str], separator: str) -> list[Row]:
    # The added line comes out as an empty row, unless an open quote swallows it.
    reader = csv.reader([*lines, "\n"], delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if cells and reader.line_num > len(lines):
                raise csv.Error("the row never ends")
            if any(cells := [*map(str.strip, cells)]):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: {error}; is a quote left open?") from None
    return rows


def _numbers(column: Column, lines: list[int], decimal: str) -> np.ndarray:
    if csv_columns.is_text(column):
        raise InputError(
            f"line {lines[0]}, column {column.name!r}: holds text such as {column.cells[0]!r:.40}, "
            f"and features must be numbers. Leave it out with --drop"
        )
    other_mark = ".,".replace(decimal, "")
    for line, cell in zip(lines, column.cells, strict=True):
        if not is_number(cell) or other_mark in cell:
            raise InputError(
                f"line {line}, column {column.name!r}: expected a number such as 1{decimal}5, "
                f"but found {cell!r:.40}"
            )
    return np.array([*map(value_of, column.cells)])


def _decimal_mark(features: list[Column], lines: list[int], separator: str) -> str:
    unclear = None
    for column in features:
        for line, cell in zip(lines, column.cells, strict=True):
            if ("." in cell or "," in cell) and is_number(cell):
                if not _GROUPED.fullmatch(cell) or (separator in ", " and "." in cell):
                    return "," if "," in cell else "."
                unclear = unclear or f"line {line}: the mark in {cell!r}"
    if unclear:
        raise InputError(
            f"{unclear} may be decimal or may part thousands. If it is decimal, say so with "
            f"--decimal; if not, save the file without it"
        )
    return "."
