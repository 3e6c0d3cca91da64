"""Names that no table in the code lists: metadata keys, and the reasons of events."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import podnic
from podnic.model.base import GROUP

_OWN_KEY = re.compile(r"f'\{GROUP\}/([a-z-]+)'")
_REPORTS_EVENT = re.compile(r".*events\.(warning|normal)|self\._tell")


@cache
def _modules() -> list[ast.Module]:
    paths = sorted(Path(podnic.__file__).parent.rglob("*.py"))
    return [ast.parse(path.read_text()) for path in paths]


def own_keys() -> Iterator[str]:
    """Every annotation, label and finalizer under podnic.io/."""
    for module in _modules():
        for statement in module.body:
            is_constant = isinstance(statement, ast.Assign)
            if is_constant and (found := _OWN_KEY.fullmatch(ast.unparse(statement.value))):
                yield f"{GROUP}/{found[1]}"


def event_reasons() -> Iterator[str]:
    """Those that are spelled out in the call. The others repeat a condition's."""
    for node in (node for module in _modules() for node in ast.walk(module)):
        if isinstance(node, ast.Call) and _REPORTS_EVENT.fullmatch(ast.unparse(node.func)):
            reason = node.args[-2]
            if isinstance(reason, ast.Constant):
                yield str(reason.value)
