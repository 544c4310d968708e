"""The canonical form in which action labels and column names are compared."""

import re
import unicodedata

import numpy as np

_INTEGER_WITH_POINT = re.compile(r"(-?\d+)\.0")  # as a float column is exported
_FINAL_PERIOD = re.compile(r"(?<=[^\W\d])\.$")
_ASCII_PUNCTUATION = str.maketrans("‘’“”–—", "''\"\"--")
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[dD]")


def is_identifier_name(name: str) -> bool:
    """Return whether a feature or column of this name holds ids, such as `user_id` or `userId`."""
    return _IDENTIFIER_NAME.fullmatch(name) is not None


def format_id(value: object) -> str:
    """Return the string by which a label or an id is compared: 17, 17.0 and "17" are the same."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def normalize_label(label: object) -> str:
    """Return a key that ignores case, spacing, typography and a period after the last word.

    >>> [normalize_label(label) for label in (" Push", 2.0, "2.0", "1.10", "007")]
    ['push', '2', '2', '1.10', '007']
    """
    text = unicodedata.normalize("NFKC", format_label(label)).translate(_ASCII_PUNCTUATION)
    return _FINAL_PERIOD.sub("", " ".join(text.casefold().split()))


def format_label(label: object) -> str:
    """Return `label` as a string, with a whole float written as an integer."""
    if isinstance(label, float | np.floating) and label.is_integer():
        return str(int(label))
    text = str(label).strip()
    match = _INTEGER_WITH_POINT.fullmatch(text)
    return match[1] if match else text
