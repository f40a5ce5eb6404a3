"""Reads a table of numbers that was saved as text, by NumPy, pandas, a spreadsheet or printf."""

import itertools
import re
from collections.abc import Iterable

import numpy as np

from samedice._arrays import Array

_TRUTHS = {"true": 1.0, "false": 0.0}

_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # but not a spreadsheet's #NUM! or the like


def _number(cell: str) -> float:
    word = cell.strip().strip('"').lower()
    return _TRUTHS[word] if word in _TRUTHS else float(word)


def _is_number(cell: str) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return True


def _is_heading(line: str) -> bool:
    """Tell whether a line is a title or names the columns, and is not a row with a bad cell."""
    cells = re.split(r"[,;\t ]+", line)
    if cells[:3] == ["", "0", "1"]:  # as pandas names them
        return True
    return not _is_number(cells[0]) and 2 * sum(map(_is_number, cells)) <= len(cells)


def _counts(cells: Array) -> bool:
    """Tell whether these number the rows or columns. No result of dropout does so."""
    return cells.size > 2 and cells[0] in (0, 1) and bool((np.diff(cells) == 1).all())


def read_table(text: Iterable[str]) -> Array:
    """Return the numbers, without headings and without a row or column that counts the others."""
    lines = (_COMMENT.sub("", line).strip(" \r\n").rstrip(",;\t") for line in text)
    rows = itertools.dropwhile(_is_heading, filter(None, lines))
    sample = list(itertools.islice(rows, 1000))
    if not sample:
        raise ValueError("no line starts with a number")
    delimiter = next((each for each in ";\t," if any(each in line for line in sample)), None)
    one_column = all(re.fullmatch(r'"?[-+]?\d+(,\d+([eE][-+]?\d+)?)?"?', line) for line in sample)
    if one_column and any(re.search(r",\d\d", line) for line in sample):
        raise ValueError("it seems to have decimal commas; write decimal points")
    table = np.loadtxt(
        itertools.chain(sample, rows),
        comments=None,
        delimiter=delimiter,
        converters=_number,
        quotechar='"',
        ndmin=2,
    )
    table = table[1:] if _counts(table[0]) and len(table) > 1 else table
    table = table[:, 1:] if _counts(table[:, 0]) and table.shape[1] > 1 else table
    return table.ravel() if 1 in table.shape else table
