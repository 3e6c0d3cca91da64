"""Finding the files that -f names, and reading them as text however they were saved."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from podnic.model.errors import InvalidRequest

MAX_BYTES = 16 * 2**20

_SUFFIXES = (".yaml", ".yml", ".json")


def read_all(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The name and text of each file. A directory stands for the manifests directly in it."""
    for name in dict.fromkeys(names):
        if name == "-":
            yield "stdin", _read("stdin", sys.stdin.buffer)
            continue
        try:
            for path in _files(Path(name)):
                with path.open("rb") as stream:
                    yield str(path), _read(str(path), stream)
        except OSError as error:
            message = f"{error.filename or name}: {error.strerror}; pass -f a readable file, or -"
            raise InvalidRequest(message) from error


def decode(name: str, data: bytes) -> str:
    """YAML and JSON mark UTF-8, UTF-16 and UTF-32 in the same way."""
    try:
        # Files that were joined with `cat` have a mark at the start of each part.
        return data.decode(json.detect_encoding(data)).replace("\n\ufeff", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidRequest(
            f"{name}:{line}: this is not {error.encoding.upper()} text",
            fix="save the file as UTF-8",
        ) from error


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        each
        for each in path.iterdir()
        if each.suffix.lower() in _SUFFIXES and not each.name.startswith(".")
    )


def _read(name: str, stream: BinaryIO) -> str:
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InvalidRequest(
            f"{name}: larger than {MAX_BYTES >> 20} MiB", fix="split it into several"
        )
    return decode(name, data)
