"""What the text of one cell means: a number, a missing value, or the name of a class."""

import re
import unicodedata

_SIGN, _MARK = (
    "[+＋−－-]?",
    "[.．,]",
)  # with the typographic minus, and as Japanese keyboards type them
_NUMBER = re.compile(rf"{_SIGN}(\d+({_MARK}\d*)?|{_MARK}\d+)([eE]{_SIGN}\d+)?")
_WHOLE = re.compile(rf"{_SIGN}\d+")
_PLAIN = str.maketrans("＋−－．,", "+--..")
_WHOLE_WITH_POINT = re.compile(r"(-?\d+)[.,]0+")
_SCIENTIFIC = re.compile(r"-?\d\.\d+e[+-]\d+")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_MISSING = {"", "?", *"NA N/A n/a #N/A <NA> NaN nan NAN NULL null".split()}


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_whole(cell: str) -> bool:
    """Whether it is written as a whole number, with no decimal mark."""
    return bool(_WHOLE.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return cell in _MISSING or bool(_SPREADSHEET_ERROR.fullmatch(cell))


def is_word(cell: str) -> bool:
    return not (is_number(cell) or is_missing(cell))


def value_of(number: str) -> float:
    return float(number.translate(_PLAIN))


def class_name(label: str) -> str:
    """One spelling for 1, 1.0 and 1.0e+00. Otherwise, labels that look different are different."""
    if _SCIENTIFIC.fullmatch(label):
        label = repr(float(label))
    if whole := _WHOLE_WITH_POINT.fullmatch(label):
        return "0" if whole[1] == "-0" else whole[1]
    return unicodedata.normalize("NFC", label)
