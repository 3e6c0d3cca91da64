"""What a migration has to say: faults that stop it, and notes that do not."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from podnic.model.errors import InvalidRequest

T = TypeVar("T")


class Faulty(InvalidRequest):
    def __init__(self, faults: Sequence[str]) -> None:
        super().__init__(f"the migration changed nothing, because of: {' | '.join(faults)}")
        self.faults = faults


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def copy(self) -> "Findings":
        return Findings(list(self.faults), list(self.notes))

    def parse(self, shape: TypeAdapter[T], value: object, place: str) -> T | None:
        """None, with a fault for each wrong field, unless the value has the shape."""
        try:
            return shape.validate_python(value)
        except ValidationError as error:
            for each in error.errors():
                path = ".".join(map(str, each["loc"])) or "the whole"
                self.faults.append(f"{place}: {path}: {_complaint(each)}; correct it")
            return None

    def parse_json(self, shape: TypeAdapter[T], text: str, place: str) -> T | None:
        try:
            value = json.loads(text, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            self.faults.append(f"{place} is broken JSON: {error}; correct it")
            return None
        return self.parse(shape, value, place)


def _complaint(error: Any) -> str:
    if error["type"] in ("missing", "too_short"):
        return "is missing or empty"
    wanted = error["msg"].replace("a valid tuple", "a list").replace("Input should", "it should")
    return f"is {json.dumps(error['input'], default=str)[:60]}, and {wanted}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated key would hide a pool or an address."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"key {key!r} appears twice")
        found[key] = value
    return found
