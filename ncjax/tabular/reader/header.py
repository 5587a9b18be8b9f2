"""Which of a file's first rows is the header, by how it differs from the rows below."""

import collections
import itertools
import math

from ncjax.runtime.messages import warn
from ncjax.tabular.reader.cells import MISSING, is_duration, is_value, is_word
from ncjax.tabular.reader.grid import skipping

MAX_TITLE_ROWS = 150
TOO_UNLIKELY = 1e-3  # a chance below which a row is no coincidence
YEARS = range(1801, 2200)  # that a column may be named for

Numbered = list[tuple[int, list[str]]]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _counts_up(cells: list[str]) -> bool:
    """Whether the cells are names such as 0, 1, 2 or 2021, 2022, 2023."""
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    if len(numbers) < 3 or len(numbers) < sum(map(is_value, cells)):
        return False
    return (numbers[0] == 0 or numbers[0] in YEARS) and all(b == a + 1 for a, b in itertools.pairwise(numbers))


def _is_second_header(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row of words is too unlike the rows below to be data, as a survey's questions are above its answers.

    In each column of categories its cell must be new. The chance of that is about the share of cells that come once.
    """
    chance = 1.0
    for cell, column in zip(row, zip(*below, strict=True), strict=False):
        counts = collections.Counter(filter(None, column))
        if cell and 0 < len(counts) <= counts.total() / 2:
            if cell in counts:
                return False
            chance *= (1 + sum(count == 1 for count in counts.values())) / len(below)
            chance *= 0.1 if len(cell) > max(map(len, counts)) else 1
    return chance < TOO_UNLIKELY and not any(map(is_value, row))


def _is_year(cell: str) -> bool:
    return len(cell) == 4 and cell.isdecimal() and int(cell) in YEARS


def _is_header_of_years(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row's numbers are all years, and it is too unlike the rows below for that to be chance."""
    years = {i: int(cell) for i, cell in enumerate(row) if _is_year(cell)}
    if not years or len(years) < sum(map(is_value, row)):
        return False
    columns = list(zip(*below, strict=True))
    n_alike = [sum(map(_is_year, columns[i])) for i in years]
    chance = math.prod((1 + n) / (1 + len(below)) for n in n_alike)
    are_round = all(year % 10 == 0 for year in years.values())
    if len(years) > 1 and not any(n_alike) and not are_round:  # other amounts are seldom so close as 2020 and 2021
        chance *= (1 + max(years.values()) - min(years.values())) / len(YEARS)
    if not row[0] and all(columns[0]):  # it is also the only row without a label
        chance /= 1 + len(below)
    return chance < TOO_UNLIKELY


def refuse_second_header(number: int, header: list[str], body: Numbered) -> None:
    """Refuse a first row of data that looks like more of the header, which is row `number`."""
    (second, row), *rest = body
    below = [cells for _, cells in rest]
    if _is_second_header(row, below):
        raise ValueError(
            f"row {second} has {max(row, key=len)[:40]!r} and no cell that recurs, like a second header: "
            f"pass {skipping([second])}, or --header-row {number} if it is data"
        )
    names_each_column = all(header) and len(set(header)) == len(header) and row[0]
    if not names_each_column and _is_header_of_years(row, below):
        raise ValueError(
            f"row {second} has only years, like a header: pass --header-row {second}, or --header-row {number} "
            "if it is data"
        )


def check_row_names(number: int, names: list[str], are_quoted: bool) -> None:
    """Refuse a header that is a name short, unless the first column is like R's row names. Then warn.

    Those are distinct, and are text, in quotes, or rising whole numbers.
    """
    rises = all(map(str.isdecimal, names)) and all(int(a) < int(b) for a, b in itertools.pairwise(names))
    is_text = are_quoted or not all(map(is_value, names))
    if len(set(names)) < len(names) or not (is_text or rises):
        raise ValueError(
            f"row {number} names all columns but one: if that is the first, add a name for it, and if it is the last, "
            f"pass --header-row {number}"
        )
    warn(f"row {number} names all columns but one, taken to be the first; --header-row {number} makes it the last")


def _names_a_series(row: list[str], first: list[str], below: list[list[str]]) -> bool:
    """Whether a row is the header that pandas gives to one column and its index, and the `first` below it is data."""
    if len(row) != 2 or len(first) != 2 or row[0]:
        return False
    return is_duration(first[1]) or any(cells[1] == first[1] for cells in below)


def _is_one_of_the_times(cell: str, column: tuple[str, ...]) -> bool:
    """Whether a cell is a time that is written as one in the `column` is. 800m above 2:12 is not."""
    return is_duration(cell) and any(is_duration(other) and (":" in other) == (":" in cell) for other in column)


def _header_or_data(number: int, what: str) -> ValueError:
    return ValueError(
        f"row {number} has {what}, so it may be the header or data: pass --header-row {number}, or --header-row 0 "
        "for no header"
    )


def find_header(rows: Numbered, width: int) -> tuple[int, bool]:
    """The position in `rows` where the table starts, and whether that row is a header."""
    body = [cells for _, cells in rows[min(len(rows) // 2, MAX_TITLE_ROWS) :] if len(cells) == width] or [[""] * width]
    columns = [[cell for cell in column if cell not in MISSING] for column in zip(*body, strict=True)]
    numeric = [i for i, column in enumerate(columns) if column and sum(map(is_value, column)) > 0.9 * len(column)]
    used = sum(map(bool, columns))

    def is_full(cells: list[str]) -> bool:
        return (
            len(cells) >= used and _filled(cells) > used / 2 and not (cells[0].startswith("#") and len(cells) != width)
        )

    def words(cells: list[str]) -> list[str]:
        return [cells[i] for i in numeric if i < len(cells) and is_word(cells[i])]

    def names_only(cells: list[str]) -> bool:
        return bool(words(cells)) and not any(is_value(cells[i]) for i in numeric if i < len(cells))

    head = [cells for _, cells in rows[:MAX_TITLE_ROWS]]
    start = next((i for i, cells in enumerate(head) if is_full(cells)), 0)
    named = next((i for i, cells in enumerate(head) if is_full(cells) and names_only(cells)), None)
    if named is not None and (named == start or (used <= 3 and named - start <= 5)):
        # In a narrow table, a line such as "Rows,150" above the header looks like data.
        below = head[named + 1] if named + 1 < len(head) else []
        if names_only(below) and len(rows) > named + 2:
            if head[named][0].startswith(("# ", "% ", "! ", "// ")):  # a comment that happens to be as wide
                return named + 1, True
            above = rows[named][0]
            number = rows[named + 1][0]
            raise ValueError(
                f"row {number} has {words(below)[0]!r} in column {head[named][below.index(words(below)[0])]!r}, which "
                f"holds numbers. If that row gives units, pass {skipping([number])}; if it is the header "
                f"and row {above} is not, pass --header-row {number}"
            )
        if named == start or not is_value(head[start][0]):
            return named, True
    first = head[start]
    if _counts_up(first):
        return start, True
    if words(first):
        if sum(map(is_word, first)) > _filled(first) / 2 and len(words(first)) > 1:
            return start, True
        raise _header_or_data(rows[start][0], f"{words(first)[0]!r} among numbers")
    # Above text, a header's names do not come again; above numbers, it is data unless it names a text column.
    below = [cells for _, cells in rows[start + 1 :] if len(cells) == len(first)]
    if start and _names_a_series(head[start - 1], first, below):
        return start - 1, True
    repeats = sum(any(cells[i] == cell for cells in below) for i, cell in enumerate(first) if cell)
    is_header = not any(map(is_value, first)) and not numeric and repeats <= _filled(first) / 2
    for cell, column in zip(first, zip(*below, strict=True), strict=False):
        if is_header and _is_one_of_the_times(cell, column):
            raise _header_or_data(rows[start][0], f"{cell!r} above other times")
    return start, is_header
