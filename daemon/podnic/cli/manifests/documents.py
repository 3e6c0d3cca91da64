"""YAML as dicts, lists and text, within limits, remembering the line of each key.

No scalar is given a type here. YAML 1.1 would read the MAC 02:00:00:12:34:56 as a number and
the namespace `no` as false, so the models decide which fields are numbers and booleans.
"""

import json
import re
from itertools import chain
from typing import Any

import yaml
from yaml.composer import Composer

from podnic.model.errors import InvalidRequest

MAX_DEPTH = 32
MAX_VALUES = 2_000_000
MAX_ALIASED_BYTES = 2**20

_BYTES_PER_VALUE = 8
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)")
_JSON_START = re.compile(r'\s*[\[{]\s*["{]')
_ESCAPES = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
_HINTS = {
    r"^\s*(```|~~~)": "remove the Markdown fence",
    r"^\s*(//|/\*)": "start a comment with #",
    r"^ *\t": "indent with spaces, not tabs",
    r"\{\{": "render the template first",
    r"\xa0": "replace the no-break spaces with plain ones",
    r"[\s\[,]::|::\s*($|[,\]}#])": "put quotes around an address that starts or ends with '::'",
    r":\s+\*": "put quotes around a pattern that starts with '*'",
}


class Fields(dict[str, Any]):
    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[str, int] = {}
        """Also of the keys whose value is null."""


def parse(name: str, text: str) -> list[Any]:
    """Every document that is not empty. A key with a null value is left out, as in Kubernetes."""
    if _JSON_START.match(text):  # YAML has all of JSON but the pair of escapes beyond U+FFFF.
        text = _ESCAPES.sub(lambda each: json.loads(f'"{each[1]}"') if each[1] else each[0], text)
    try:
        return [each for each in yaml.load_all(text, _Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        number = mark.line if mark else 0
        fix = _likely_fix(text.splitlines()[max(0, number - 2) : number + 1])
        raise InvalidRequest(f"{name}:{number + 1}: not YAML: {error.problem}", fix=fix) from error
    except yaml.YAMLError as error:
        raise InvalidRequest(
            f"{name}: has control characters", fix="pass a YAML or JSON file"
        ) from error
    except _Fault as fault:
        raise InvalidRequest(f"{name}:{fault}") from None


def _likely_fix(lines: list[str]) -> str:
    """The parser often stumbles a little after the cause, so `lines` are the last few."""
    for line in reversed(lines):
        for pattern, hint in _HINTS.items():
            if re.search(pattern, line[:1000]):
                return hint
    return "check the indentation, quotes and brackets up to here"


class _Fault(Exception):
    def __init__(self, place: Any, message: str) -> None:
        super().__init__(f"{place.start_mark.line + 1}: {message}")


class _Loader(Composer, yaml.CBaseLoader):
    """PyYAML's composer comes first, since the one in C has no limits and overflows the stack."""

    def __init__(self, text: str) -> None:
        yaml.CBaseLoader.__init__(self, text)
        Composer.__init__(self)
        self._depth = self._values = self._aliased = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        self._depth += 1
        self._values += 1
        if self._values > MAX_VALUES:
            raise _Fault(event, f"more than {MAX_VALUES} values; split the file into several")
        if self._depth > MAX_DEPTH:
            raise _Fault(event, f"nested deeper than {MAX_DEPTH} levels; check the brackets")
        if isinstance(event, yaml.AliasEvent):
            self._expand(event, self.anchors.get(event.anchor or ""), self._depth)
        elif event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            raise _Fault(event, f"the tag {event.tag[:60]!r} is not supported; remove it")
        else:
            self.anchors.pop(event.anchor, None)  # YAML lets a later anchor reuse a name.
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _expand(self, alias: Any, node: Any, depth: int) -> None:
        """Count what the alias stands for against the limits."""
        if node is None or node.end_mark is None:
            fix = "define it above, or put quotes around a pattern that starts with '*'"
            raise _Fault(alias, f"the alias *{alias.anchor[:60]} has no finished anchor; {fix}")
        is_text = isinstance(node.value, str)
        self._aliased += _BYTES_PER_VALUE + (len(node.value) if is_text else 0)
        if self._aliased > MAX_ALIASED_BYTES:
            limit = MAX_ALIASED_BYTES >> 20
            raise _Fault(alias, f"aliases expand to more than {limit} MiB; use fewer of them")
        if depth > MAX_DEPTH:
            raise _Fault(alias, f"aliases nest deeper than {MAX_DEPTH} levels; use fewer of them")
        children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        for child in () if is_text else children:
            self._expand(alias, child, depth + 1)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        fields = Fields(node.start_mark.line + 1)
        for place, value in node.value:
            if not isinstance(key := self.construct_object(place), str):
                raise _Fault(place, "a key must be text; quote it, or render the template first")
            if first := fields.lines.get(key):
                fix = "remove one, or put --- between two objects"
                raise _Fault(place, f"the key {key[:60]!r} is already on line {first}; {fix}")
            fields.lines[key] = place.start_mark.line + 1
            if (value := self.construct_object(value)) is not None:
                fields[key] = value
        merged = fields.pop("<<", [])
        fields.lines.pop("<<", None)
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, Fields):
                raise _Fault(node, "<< merges only mappings; point it at one")
            fields.update({key: value for key, value in other.items() if key not in fields.lines})
            fields.lines = other.lines | fields.lines
        return fields


_Loader.add_implicit_resolver("null", re.compile(r"(~|null|Null|NULL|)\Z"), None)
_Loader.add_constructor("null", lambda loader, node: None)
