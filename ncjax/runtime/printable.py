"""Users' text, made safe to show."""

import re

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """The text as one line that cannot move the cursor, recolour a terminal or reverse the text around it."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))
