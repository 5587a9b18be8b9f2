"""What a cell's text can mean: a missing value, a number, a date or a duration."""

import re

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "#NA", "NaN", "nan", "NULL", "null", "<NA>")
MISSING_AMONG_NUMBERS = ("na", "Na", "N/a", "NAN", "Null", "None", "#n/a")  # elsewhere these may be real words

# A number with whatever people put around it. The patterns suit both `re` and Arrow's RE2.
_GAP = " \u00a0\u202f\u2009"
CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|kr|Rs"
NUMBER = (
    rf"^(?P<open>\()?(?:(?P<sign>[-+−–])[{_GAP}]?)?(?P<currency>(?:{CURRENCY})?)[{_GAP}]?(?P<inner_sign>[-+−–]?)"
    rf"(?P<digits>[0-9](?:[0-9.,'’{_GAP}]*[0-9.])?|[.,][0-9]+)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"(?P<trailing_sign>-?)[{_GAP}]?(?P<unit>[%$€£¥₹]|°?[A-Za-zµ][A-Za-z/²³]{{0,4}})?(?P<close>\))?$"
)


def digits_pattern(decimal: str) -> str:
    """Digits that are well formed with this decimal mark; thousands marks come every three, or in lakhs."""
    mark, other = (r"\.", ",") if decimal == "." else (",", r"\.")
    thousands = rf"[1-9][0-9]{{0,2}}(?:[{other}'’{_GAP}][0-9]{{3}})+|[1-9][0-9]?(?:{other}[0-9]{{2}})+{other}[0-9]{{3}}"
    return rf"^(?:(?:[0-9]+|{thousands})(?:{mark}[0-9]*)?|{mark}[0-9]+)$"


ZONE = r"(?: ?(?:Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?))?"
_CLOCK = r"(?::[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?|\.[0-5][0-9]\.[0-5][0-9])(?: ?[AaPp][Mm])?"  # after the hour
TIME = rf"(?:[T ] ?[0-9]{{1,2}}{_CLOCK}|T[0-9]{{4,6}}(?:\.[0-9]+)?)"
DURATION = rf"^(?:-?[0-9]+ days?,? \+?)?-?[0-9]{{1,4}}(?:{_CLOCK}|:[0-5][0-9]\.[0-9]+)$"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_MARK = r"(?:[-/]|[.年月년월] ?)"  # between the numbers of a date
_DAYS = (
    rf"[0-9]{{4}}{_MARK}[0-9]{{1,2}}{_MARK}[0-9]{{1,2}}[.日일]?",
    rf"[0-9]{{1,2}}{_MARK}[0-9]{{1,2}}{_MARK}(?:[0-9]{{4}}|[0-9]{{2}})\.?",
    rf"[0-9]{{1,4}}\.?[-/ ]?{_MONTH}[-/ ]?[0-9]{{2,4}}",
    rf"{_MONTH} [0-9]{{1,2}},? [0-9]{{2,4}}",
)
DATE = rf"^(?:(?:{'|'.join(_DAYS)})(?:{TIME}{ZONE})?|[0-9]{{8}}{TIME}{ZONE})$"  # eight digits alone are a number
# A month, a quarter or a week. These are dates only in a column of nothing else, as 2011-12 may be a season.
_YEAR, _MONTH_NUMBER = "(?:19|20)[0-9]{2}", "(?:0[1-9]|1[0-2])"
PERIOD = (
    rf"^(?:{_YEAR}(?:[-/M]{_MONTH_NUMBER}|[- ]?(?:Q[1-4]|W[0-5][0-9]|{_MONTH}))"
    rf"|(?:{_MONTH_NUMBER}[-/]|(?:Q[1-4]|{_MONTH})[- ]?){_YEAR})$"
)

_NUMBER, _DATE = re.compile(NUMBER), re.compile(DATE)
_DIGITS = re.compile("|".join(map(digits_pattern, ".,")))


def is_value(cell: str) -> bool:
    """Whether a cell reads as a number or a date."""
    number = _NUMBER.match(cell)
    return bool(
        (number and not (number["unit"] or "").isalpha() and _DIGITS.match(number["digits"])) or _DATE.match(cell)
    )


def is_word(cell: str) -> bool:
    """Whether a cell is neither a value nor missing."""
    return cell not in MISSING and cell not in MISSING_AMONG_NUMBERS and not is_value(cell)
