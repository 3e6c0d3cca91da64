"""Kubernetes' label and node selectors."""

from collections.abc import Iterator, Mapping
from typing import Literal

from pydantic import Field

from podnic.model.base import Model, Problem


class Requirement(Model):
    key: str
    """The label or field to look at."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    """How to compare it with the values."""
    values: tuple[str, ...] = ()
    """Empty for Exists and DoesNotExist; one integer for Gt and Lt."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0

    def problems(self, field: str) -> Iterator[Problem]:
        if self.operator in ("In", "NotIn") and not self.values:
            yield Problem(f"{field}.values", f"{self.operator} needs at least one value")
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            yield Problem(f"{field}.values", f"{self.operator} takes no values; remove them")
        one_integer = len(self.values) == 1 and self.values[0].removeprefix("-").isdecimal()
        if self.operator in ("Gt", "Lt") and not one_integer:
            yield Problem(f"{field}.values", f"{self.operator} needs exactly one integer")


def _problems_of(requirements: tuple[Requirement, ...], field: str) -> Iterator[Problem]:
    for index, requirement in enumerate(requirements):
        yield from requirement.problems(f"{field}[{index}]")


class LabelSelector(Model):
    match_labels: dict[str, str] = Field(default_factory=dict)
    """Labels that must all be present with these values."""
    match_expressions: tuple[Requirement, ...] = ()
    """Requirements on labels, which must all hold."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in self.match_labels.items()) and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )

    def problems(self, field: str) -> Iterator[Problem]:
        return _problems_of(self.match_expressions, f"{field}.matchExpressions")


class NodeSelectorTerm(Model):
    match_expressions: tuple[Requirement, ...] = ()
    """Requirements on the node's labels, which must all hold."""
    match_fields: tuple[Requirement, ...] = ()
    """Requirements on metadata.name, which must all hold."""

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.matches(labels) for each in self.match_expressions)
            and all(each.matches({"metadata.name": name}) for each in self.match_fields)
        )


class NodeSelector(Model):
    node_selector_terms: tuple[NodeSelectorTerm, ...]
    """A node must match at least one term."""

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)

    def problems(self, field: str) -> Iterator[Problem]:
        if not self.node_selector_terms:
            yield Problem(f"{field}.nodeSelectorTerms", "matches no node; add a term")
        for index, term in enumerate(self.node_selector_terms):
            path = f"{field}.nodeSelectorTerms[{index}]"
            yield from _problems_of(term.match_expressions, f"{path}.matchExpressions")
            yield from _problems_of(term.match_fields, f"{path}.matchFields")
