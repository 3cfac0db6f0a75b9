"""Exact numbers, from text and back."""

import math
import sys
from fractions import Fraction

from vnnkit import spec

_LARGEST = int(sys.float_info.max)


def parse_number(text: str) -> Fraction:
    """Raises ValueError, with a message for the user, where a numeral is undefined or past the limits."""
    most = spec.limit("digits")
    if len(text) > most or abs(int(text.lower().partition("e")[2] or 0)) > most:
        raise ValueError(spec.limit_message("digits"))
    try:
        value = Fraction(text)
    except ZeroDivisionError:
        raise ValueError("this fraction divides by zero") from None
    return within_limits(value)


def within_limits(value: Fraction) -> Fraction:
    if value.denominator.bit_length() > 4 * spec.limit("digits"):
        raise ValueError(spec.limit_message("digits"))
    if abs(value.numerator) > _LARGEST * value.denominator:
        raise ValueError("this number is larger than any float64")
    return value


def decimal(value: Fraction) -> str | None:
    """The value with a point and no exponent, or None if its expansion never ends."""
    twos = (value.denominator & -value.denominator).bit_length() - 1
    fives = round(math.log(value.denominator >> twos, 5))
    if 5**fives << twos != value.denominator:
        return None
    places = max(twos, fives, 1)
    digits = str(abs(value.numerator) * 10**places // value.denominator).rjust(places + 1, "0")
    return f"{'-' * (value < 0)}{digits[:-places]}.{digits[-places:]}"
