"""Words for the names that have no docstring in the code, from meanings.toml."""

import tomllib
from collections.abc import Iterable
from pathlib import Path

_FILE = Path(__file__).with_suffix(".toml")


class Undescribed(Exception):
    pass


def of(section: str, names: Iterable[str]) -> dict[str, str]:
    """In the file's order. The section must have exactly the names that the code has."""
    described: dict[str, str] = tomllib.loads(_FILE.read_text())[section]
    wanted = set(names)
    faults = [f"add {name}" for name in sorted(wanted - described.keys())]
    faults += [f"remove {name}" for name in sorted(described.keys() - wanted)]
    if faults:
        raise Undescribed(f"{_FILE}: [{section}] disagrees with the code; {', '.join(faults)}")
    return described
