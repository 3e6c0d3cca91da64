"""kubectl's -l."""

import re

from podnic.model.errors import InvalidRequest
from podnic.model.kube.selectors import LabelSelector, Requirement

_KEY, _VALUE = r"([A-Za-z0-9][-\w./]*)", r"[-\w.]*"
_FORMS = {
    rf"{_KEY} *==? *({_VALUE})": "In",
    rf"{_KEY} *!= *({_VALUE})": "NotIn",
    rf"{_KEY} +in *\(([-\w., ]+)\)": "In",
    rf"{_KEY} +notin *\(([-\w., ]+)\)": "NotIn",
    rf"{_KEY}": "Exists",
    rf"! *{_KEY}": "DoesNotExist",
}


def parse(text: str) -> LabelSelector:
    terms = re.split(r",(?![^()]*\))", text) if text.strip() else []
    return LabelSelector(match_expressions=tuple(_term(each.strip()) for each in terms))


def _term(text: str) -> Requirement:
    for form, operator in _FORMS.items():
        if found := re.fullmatch(form, text, re.ASCII):
            key, *listed = found.groups()
            values = [value.strip() for each in listed for value in each.split(",")]
            return Requirement.model_validate({"key": key, "operator": operator, "values": values})
    raise InvalidRequest(
        f"--selector: {text!r} is not a requirement",
        fix="write key=value, key!=value, key in (a,b), key notin (a,b), key or !key",
    )
