"""Selectors match as Kubernetes' do."""

import pytest

from podnic.model.kube.selectors import LabelSelector, NodeSelector, Requirement


@pytest.mark.parametrize(
    ("operator", "values", "matching"),
    [
        ("In", ["5", "x"], ["5", "x"]),
        ("NotIn", ["5"], [None, "10", "x"]),
        ("Exists", [], ["5", "10", "x"]),
        ("DoesNotExist", [], [None]),
        ("Gt", ["5"], ["10"]),
        ("Lt", ["10"], ["5"]),
    ],
)
def test_operators(operator, values, matching):
    requirement = Requirement(key="k", operator=operator, values=values)
    tried = (None, "5", "10", "x")
    assert [v for v in tried if requirement.matches({"k": v} if v else {})] == matching


def test_an_empty_label_selector_matches_all_and_an_empty_node_term_none():
    assert LabelSelector().matches({"a": "b"})
    assert not NodeSelector(node_selector_terms=[{}]).matches("a", {"a": "b"})


def test_a_node_matches_all_of_any_term():
    named = {"key": "metadata.name", "operator": "In", "values": ["a"]}
    racked, fast = ({"key": key, "operator": "Exists"} for key in ("rack", "fast"))
    terms = [{"matchFields": [named], "matchExpressions": [racked]}, {"matchExpressions": [fast]}]
    selector = NodeSelector(node_selector_terms=terms)
    assert selector.matches("a", {"rack": "1"})
    assert selector.matches("b", {"fast": ""})
    assert not selector.matches("a", {})
    assert not selector.matches("b", {"rack": "1"})
