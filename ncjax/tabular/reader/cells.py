"""What a cell's text can mean: a missing value, a number, a date or a duration."""

import re
from collections.abc import Iterable

from dateutil.parser import parserinfo

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "#NA", "NaN", "nan", "NULL", "null", "<NA>")
MISSING_AMONG_NUMBERS = ("na", "Na", "N/a", "NAN", "Null", "None", "#n/a")  # elsewhere these may be real words

# A number with whatever people put around it. The patterns suit both `re` and Arrow's RE2.
OTHER_SPACES = "\u00a0\u202f\u2009"
_GAP = f" {OTHER_SPACES}"
CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|kr|Rs"
NUMBER = (
    rf"^(?P<open>\()?(?:(?P<sign>[-+−–])[{_GAP}]?)?(?P<currency>(?:{CURRENCY})?)[{_GAP}]*(?P<inner_sign>[-+−–]?)"
    rf"(?P<digits>[0-9](?:[0-9.,'’{_GAP}]*[0-9.])?|[.,][0-9]+)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"(?P<trailing_sign>-?)[{_GAP}]?(?P<unit>[%$€£¥₹]|°?[A-Za-zµ][A-Za-z/²³]{{0,4}})?(?P<close>\))?$"
)
# A spreadsheet's accounting format, and the same in the form of `NUMBER`: $- is 0, and $(5) is ($5).
ACCOUNTING = {
    rf"^({CURRENCY})[{_GAP}]*[-–]$": r"\1 0",
    rf"^[-–][{_GAP}]*({CURRENCY})$": r"0\1",
    rf"^({CURRENCY})[{_GAP}]*\((.+)\)$": r"(\1\2)",
    rf"^\((.+)\)[{_GAP}]*({CURRENCY}|%)$": r"(\1\2)",
}


def digits_pattern(decimal: str) -> str:
    """Digits that are well formed with this decimal mark; thousands marks come every three, or in lakhs."""
    mark, other = (r"\.", ",") if decimal == "." else (",", r"\.")
    thousands = rf"[1-9][0-9]{{0,2}}(?:[{other}'’{_GAP}][0-9]{{3}})+|[1-9][0-9]?(?:{other}[0-9]{{2}})+{other}[0-9]{{3}}"
    return rf"^(?:(?:[0-9]+|{thousands})(?:{mark}[0-9]*)?|{mark}[0-9]+)$"


def _any_of(words: Iterable[str]) -> str:
    return f"(?i:{'|'.join(words)})"


# These tell a date's or a duration's shape from other text, in which dateutil and pandas would find one too readily.
_OFFSET = r"(?:UTC|GMT)?[-+][0-9]{1,2}(?::?[0-9]{2})?(?: \([A-Za-z ]+\)| [A-Z]{2,5})?"
ZONE = rf"(?: ?(?:Z|{_OFFSET}|[A-Z]{{2,5}}))?"
_HALF_DAY = r" ?[AaPp]\.?[Mm]\.?"
_WITH_COLONS = ":[0-5][0-9](?::[0-5][0-9](?:[.,][0-9]+)?)?"
_WITH_DOTS = r"\.[0-5][0-9]\.[0-5][0-9]"
_CLOCK = f"(?:{_WITH_COLONS}|{_WITH_DOTS})(?:{_HALF_DAY})?"  # after the hour
_ORACLES_CLOCK = rf"{_WITH_DOTS}\.[0-9]{{3,}}(?:{_HALF_DAY})?"  # only after a date, as 01.02.03.001 alone is a code
_WITH_NO_GAP = r"(?:T[0-9]{4,6}|(?::[0-9]{2}){3})(?:\.[0-9]+)?"  # as in ISO's short form, in SAS and in servers' logs
TIME = rf"(?:(?:T|,?(?: at)? ) ?[0-9]{{1,2}}(?:{_CLOCK}|{_ORACLES_CLOCK}|{_HALF_DAY})|{_WITH_NO_GAP})"
WEEKDAY = rf"(?:{_any_of(name for names in parserinfo.WEEKDAYS for name in names)}\.?,? )?"
_MONTH = _any_of(names[0] for names in parserinfo.MONTHS) + r"[a-z]{0,6}\.?"  # as other languages end them, too
_MARK = r"(?:[-/]|[.年月년월] ?)"  # between the numbers of a date
_NAMED_MONTH = _any_of(name for names in parserinfo.MONTHS for name in names)
_FILL = rf"(?:[-/.,' ]|{_any_of(['st', 'nd', 'rd', 'th', 'of'])})"  # around a month's name
_DAYS = (
    rf"[0-9]{{4}}{_MARK}[0-9]{{1,2}}{_MARK}[0-9]{{1,2}}[.日일]?",
    rf"[0-9]{{1,2}}{_MARK}[0-9]{{1,2}}{_MARK}(?:[0-9]{{4}}|[0-9]{{2}})\.?",
    rf"[0-9]{{1,4}}{_FILL}{{0,4}}(?:{_NAMED_MONTH}|{_MONTH}){_FILL}{{0,3}}[0-9]{{2,4}}",
    rf"(?:{_NAMED_MONTH}|{_MONTH}){_FILL}{{1,3}}[0-9]{{1,2}}{_FILL}{{1,3}}[0-9]{{2,4}}",
)
_WITH_A_TIME = (
    rf"[0-9]{{8}}{TIME}{ZONE}",  # eight digits alone are a number
    rf"{_MONTH} +[0-9]{{1,2}}{TIME}{ZONE} [0-9]{{4}}",  # as Unix writes it
)
DATE = rf"^{WEEKDAY}(?:(?:{'|'.join(_DAYS)})(?:{TIME}{ZONE})?|{'|'.join(_WITH_A_TIME)})$"
# A month, a quarter or a week. These are dates only in a column of nothing else, as 2011-12 may be a season.
_YEAR = "(?:19|20)[0-9]{2}"
_MONTH_NUMBER = "(?:0[1-9]|1[0-2])"
PERIOD = (
    rf"^(?:{_YEAR}(?:[-/M]{_MONTH_NUMBER}|[- ]?(?:Q[1-4]|W[0-5][0-9]|{_MONTH}))"
    rf"|(?:{_MONTH_NUMBER}[-/]|(?:Q[1-4]|{_MONTH})[- ]?){_YEAR})$"
)
MONTH_AND_TWO_DIGITS = rf"^{_NAMED_MONTH}\.?[-/ ]?'?[0-9]{{2}}$"  # Sep-95, but also Sep-05

CLOCK = rf"^(?:-?[0-9]+ days?,? \+?)?-?[0-9]{{1,4}}(?:{_CLOCK}|:[0-5][0-9]\.[0-9]+)$"
_AMOUNT = r"[0-9]+(?:\.[0-9]+)?"
_UNITS = ("w|wks?|weeks?", "d|days?", "h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?")
_IN_WORDS = "".join(rf"(?:{_AMOUNT} ?(?i:{unit}),? ?)?" for unit in _UNITS)  # 2h 50m
_IN_ISO_8601 = rf"P(?:[0-9]+D|(?:[0-9]+D)?T(?:[0-9]+H)?(?:[0-9]+M)?(?:{_AMOUNT}S)?)"  # PT2H50M
SPAN = rf"^-?(?:0|{_IN_WORDS}|{_IN_ISO_8601})$"  # if it has a digit

_NUMBER = re.compile(NUMBER)
_DATE = re.compile(DATE)
_DURATION = re.compile(f"{CLOCK}|(?=.*[0-9].)(?:{SPAN})")
_DIGITS = re.compile("|".join(map(digits_pattern, ".,")))
_ACCOUNTING = {re.compile(pattern): usual for pattern, usual in ACCOUNTING.items()}


def is_date(cell: str) -> bool:
    """Whether a cell has the shape of a date."""
    return bool(_DATE.match(cell))


def is_duration(cell: str) -> bool:
    """Whether a cell has the shape of a duration or a time of day, as 3:45 and 2h 50m have."""
    return bool(_DURATION.match(cell))


def is_value(cell: str) -> bool:
    """Whether a cell reads as a number or a date."""
    for pattern, usual in _ACCOUNTING.items():
        cell = pattern.sub(usual, cell)
    number = _NUMBER.match(cell)
    return bool((number and not (number["unit"] or "").isalpha() and _DIGITS.match(number["digits"])) or is_date(cell))


def is_word(cell: str) -> bool:
    """Whether a cell is neither a value nor missing."""
    return cell not in MISSING and cell not in MISSING_AMONG_NUMBERS and not is_value(cell)
