"""What the commands of `rkagent` share in reading their flags."""

import argparse
import math
from collections.abc import Callable

FAILED, BAD_USAGE = 1, 2


def number(
    kind: Callable[[str], float], holds: Callable[[float], bool], expected: str
) -> Callable[[str], float]:
    """An argparse type for a finite number of which `holds` is true."""

    def parse(text: str) -> float:
        try:
            if math.isfinite(value := kind(text)) and holds(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")

    return parse
