"""Kubernetes' quantities, such as 500m or 2Gi, as whole thousandths."""

import math
from functools import lru_cache
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

UNIT = 1000


@lru_cache(maxsize=4096)
def _parse(text: str) -> int:
    from kubernetes.utils import parse_quantity  # Slow to import, and one host never needs it.

    try:
        amount = parse_quantity(text)
        if abs(amount) < 2**80:
            return int(math.ceil(amount * UNIT))  # noqa: RUF046
    except ArithmeticError:
        pass
    raise ValueError(f"{text!r} is not a quantity")


_Quantity = Annotated[
    int, BeforeValidator(lambda given: _parse(str(given))), PlainSerializer(lambda n: f"{n}m")
]
Quantities = dict[str, _Quantity]
"""By resource."""
