"""Read the file of scores that a `verify` command writes."""

import json
import math
from contextlib import suppress

from abtrial.model.checks import check_name

MAX_SCORE_BYTES = 100_000
MAX_NUMBERS = 50


def read_scores(content: bytes) -> float | dict[str, float] | None:
    """Return the file's one number, or the numbers of its JSON object, or None if it has neither.

    Only finite numbers count. True and false are 1 and 0.
    """
    with suppress(ValueError, RecursionError):
        text = content.decode("utf-8-sig").strip()
        if not text.startswith("{"):
            return _finite_number(float(text))
        numbers = {}
        for name, value in json.loads(text).items():
            number = _finite_number(value)
            if number is not None and name.isprintable() and check_name(name):
                numbers[name] = number
        if 0 < len(numbers) <= MAX_NUMBERS:
            return numbers
    return None


def _finite_number(value: object) -> float | None:
    if isinstance(value, int | float) and abs(value) < 1e100 and math.isfinite(value):
        return float(value)
    return None
