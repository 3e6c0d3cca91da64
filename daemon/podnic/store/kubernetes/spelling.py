"""Keeping a user's own spelling in an update, so that podnic comes to own none of their fields.

The models respell values and leave defaults out. To server-side apply, either is a change.
"""

from typing import Any

_ABSENT: Any = object()


def respelled(new: Any, old: Any, original: Any) -> Any:
    """`new`, with all that it shares with `old` as it stands in `original`, which `old` is from."""
    if new == old:
        return original
    if not all(isinstance(each, dict) for each in (new, old, original)):
        return new
    fields = (
        (key, respelled(*(each.get(key, _ABSENT) for each in (new, old, original))))
        for key in original | new
    )
    return {key: value for key, value in fields if value is not _ABSENT}
