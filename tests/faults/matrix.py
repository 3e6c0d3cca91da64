"""Crashing at the writes that a first run counted: at all of them, or at a seeded sample."""

import random

from tests.faults.boundaries import Trap

_SPARE_CASES = 8
_SHARE_THAT_RECURS = 0.7


def traps_around(steps):
    return [Trap(when, step) for step in steps for when in ("before", "after")]


def run_cases(cases, crashes_in, *, sample, seed):
    """`crashes_in(case)` plays one, and says whether its write came. `sample` is None for all.

    A few writes depend on timing, such as a swap that is repeated after a conflict.
    """
    if sample:
        cases = random.Random(seed).sample(cases, min(len(cases), sample + _SPARE_CASES))
    crashes, missed = 0, []
    for case in cases:
        print("case:", case)
        if crashes_in(case):
            crashes += 1
        else:
            missed.append(str(case))
        if crashes == sample:
            break
    print(f"{crashes} crashes; not reached again: {missed}")
    assert crashes >= (sample or _SHARE_THAT_RECURS * len(cases))
