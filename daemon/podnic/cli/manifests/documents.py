"""YAML as dicts, lists and text, within limits, remembering the line of each key.

No scalar is given a type here. YAML 1.1 would read the MAC 02:00:00:12:34:56 as a number and
the namespace `no` as false, so the models decide which fields are numbers and booleans.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from podnic.model.errors import InvalidRequest

MAX_DEPTH = 32
MAX_VALUES = 2_000_000
MAX_ALIASED_BYTES = 2**20

_BYTES_PER_VALUE = 8
_NULLS = ("", "~", "null", "Null", "NULL")
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)")
_JSON_START = re.compile(r'\s*[\[{]\s*["{]')
_ESCAPE = re.compile(r"\\\\|\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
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
    if _JSON_START.match(text):
        text = _ESCAPE.sub(_as_yaml_escape, text)
    events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    try:
        return [each for each in _Builder(events).documents() if each is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        number = mark.line if mark else 0
        fix = _likely_fix(text.splitlines()[max(0, number - 2) : number + 1])
        raise InvalidRequest(f"{name}:{number + 1}: not YAML: {error.problem}; {fix}") from error
    except yaml.YAMLError as error:
        raise InvalidRequest(f"{name}: has control characters; pass a YAML or JSON file") from error
    except _Fault as fault:
        raise InvalidRequest(f"{name}:{fault}") from None


def _as_yaml_escape(match: re.Match[str]) -> str:
    """JSON spells a character beyond U+FFFF as two escapes, which YAML refuses."""
    if not match[1]:
        return match[0]
    return f"\\U{ord(bytes.fromhex(match[1] + match[2]).decode('utf-16-be')):08x}"


def _likely_fix(lines: list[str]) -> str:
    """The parser often stumbles a little after the cause, so `lines` are the last few."""
    for line in reversed(lines):
        for pattern, hint in _HINTS.items():
            if re.search(pattern, line[:1000]):
                return hint
    return "check the indentation, quotes and brackets up to here"


class _Fault(Exception):
    def __init__(self, event: Any, message: str) -> None:
        super().__init__(f"{_line(event)}: {message}")


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._size = 0
        """In bytes, roughly, as if every alias were written out."""
        self._aliased = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._value(next(self._events), depth=1)

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        self._admit(event, depth)
        size_before = self._size
        self._size += _BYTES_PER_VALUE
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = None if event.implicit[0] and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(each, depth + 1) for each in self._children()]
        else:
            value = self._mapping(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        return value

    def _admit(self, event: Any, depth: int) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            raise _Fault(event, f"more than {MAX_VALUES} values; split the file into several")
        if depth > MAX_DEPTH:
            raise _Fault(event, f"nested deeper than {MAX_DEPTH} levels; check the brackets")
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            raise _Fault(event, f"the tag {event.tag[:60]!r} is not supported; remove it")

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            fix = "define it above, or put quotes around a pattern that starts with '*'"
            raise _Fault(event, f"the alias *{event.anchor[:60]} has no finished anchor; {fix}")
        value, size = self._anchors[event.anchor]
        self._size += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_BYTES:
            limit = MAX_ALIASED_BYTES >> 20
            raise _Fault(event, f"aliases expand to more than {limit} MiB; use fewer of them")
        if depth + _height(value) > MAX_DEPTH:
            raise _Fault(event, f"aliases nest deeper than {MAX_DEPTH} levels; use fewer of them")
        return value

    def _mapping(self, start: Any, depth: int) -> Fields:
        fields = Fields(_line(start))
        for event in self._children():
            key = self._value(event, depth + 1)
            if not isinstance(key, str):
                raise _Fault(event, "a key must be text; quote it, or render the template first")
            if key in fields.lines:
                raise _Fault(
                    event,
                    f"the key {key[:60]!r} is already on line {fields.lines[key]}; "
                    "remove one, or put --- between two objects",
                )
            fields.lines[key] = _line(event)
            value = self._value(next(self._events), depth + 1)
            if value is not None:
                fields[key] = value
        _merge(fields, start)
        return fields

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event


def _merge(fields: Fields, start: Any) -> None:
    merged = fields.pop("<<", [])
    fields.lines.pop("<<", None)
    for other in merged if isinstance(merged, list) else [merged]:
        if not isinstance(other, Fields):
            raise _Fault(start, "<< merges only mappings; point it at one")
        fields.update({key: value for key, value in other.items() if key not in fields.lines})
        fields.lines = other.lines | fields.lines


def _height(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return max((1 + _height(each) for each in inner), default=0)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
