"""Objects as JSON and YAML."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

import yaml

from podnic.model.base import Resource

# PyYAML leaves these bare, and kubectl would read them as booleans or numbers.
_LOOKS_TYPED = re.compile(r"[yYnN]|[-+]?(0o[0-7]+|[0-9_]*\.?[0-9_]+([eE][-+]?[0-9]+)?)")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        style = "'" if _LOOKS_TYPED.fullmatch(text[:100]) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def print_json(items: Sequence[Resource]) -> None:
    print(json.dumps({"items": [item.to_wire() for item in items]}, indent=2))


def print_list(items: Sequence[Resource]) -> None:
    wire = {"apiVersion": "v1", "kind": "List", "items": [item.to_wire() for item in items]}
    yaml.dump(wire, sys.stdout, _Dumper, sort_keys=False)


def print_documents(items: Sequence[Resource], *, separated: bool = True) -> None:
    documents = [item.to_wire() for item in items]
    yaml.dump_all(documents, sys.stdout, _Dumper, sort_keys=False, explicit_start=separated)
