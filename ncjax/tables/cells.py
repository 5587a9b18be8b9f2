"""What a cell's text can mean: a missing value, a number or a date."""

import re

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "#NA", "NaN", "nan", "NULL", "null", "<NA>")
MISSING_AMONG_NUMBERS = ("na", "Na", "N/a", "NAN", "Null", "None", "#n/a")  # elsewhere these may be real words

# A number with whatever people put around it. The patterns suit both `re` and Arrow's RE2.
_GAP = " \u00a0\u202f\u2009"
CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|kr|Rs"
NUMBER = (
    rf"^(?P<open>\()?(?P<sign>[-+−]?)(?P<currency>(?:{CURRENCY})?)[{_GAP}]?(?P<inner_sign>[-−]?)"
    rf"(?P<digits>[0-9](?:[0-9.,'’{_GAP}]*[0-9.])?|[.,][0-9]+)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"(?P<trailing_sign>-?)[{_GAP}]?(?P<unit>[%$€£¥₹]|°?[A-Za-zµ][A-Za-z/²³]{{0,4}})?(?P<close>\))?$"
)


def digits_pattern(decimal: str) -> str:
    """Digits that are well formed with this decimal mark; thousands marks come every three, or in lakhs."""
    mark, other = (r"\.", ",") if decimal == "." else (",", r"\.")
    thousands = rf"[1-9][0-9]{{0,2}}(?:[{other}'’{_GAP}][0-9]{{3}})+|[1-9][0-9]?(?:{other}[0-9]{{2}})+{other}[0-9]{{3}}"
    return rf"^(?:(?:[0-9]+|{thousands})(?:{mark}[0-9]*)?|{mark}[0-9]+)$"


_ZONE = r"(?: ?(?:Z|UTC|[-+][0-9]{2}(?::?[0-9]{2})?))?"
_TIME = r"(?:[T ] ?[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?: ?[AaPp][Mm])?" + _ZONE + ")?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
YEAR_FIRST_DATE = rf"^[0-9]{{4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}}{_TIME}$"
YEAR_LAST_DATE = (
    rf"^(?P<first>[0-9]{{1,2}})(?P<mark>[-/.])(?P<second>[0-9]{{1,2}})[-/.](?P<rest>(?:[0-9]{{4}}|[0-9]{{2}}){_TIME})$"
)
NAMED_MONTH_DATE = rf"^(?:[0-9]{{1,2}}[- ]{_MONTH}[- ]|{_MONTH} [0-9]{{1,2}},? )[0-9]{{2,4}}{_TIME}$"
DATES = (YEAR_FIRST_DATE, YEAR_LAST_DATE, NAMED_MONTH_DATE)

_NUMBER, _DATES = re.compile(NUMBER), [re.compile(pattern) for pattern in DATES]
_DIGITS = [re.compile(digits_pattern(mark)) for mark in ".,"]


def is_value(cell: str) -> bool:
    """Whether a cell reads as a number or a date."""
    number = _NUMBER.match(cell)
    if number and not (number["unit"] or "").isalpha() and any(form.match(number["digits"]) for form in _DIGITS):
        return True
    return any(form.match(cell) for form in _DATES)


def is_word(cell: str) -> bool:
    return cell not in MISSING and cell not in MISSING_AMONG_NUMBERS and not is_value(cell)
