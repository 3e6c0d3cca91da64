"""Finding the files that -f names, and reading them as text however they were saved."""

import codecs
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from podnic.model.errors import InvalidRequest

MAX_BYTES = 16 * 2**20

_SUFFIXES = (".yaml", ".yml", ".json")
# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidRequest(
            f"{name}:{line}: this is not {encoding.upper()} text; save the file as UTF-8"
        ) from error
    # Files that were joined with `cat` have a mark at the start of each part.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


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
        raise InvalidRequest(f"{name}: larger than {MAX_BYTES >> 20} MiB; split it into several")
    return decode(name, data)


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # Without a mark, YAML tells UTF-16 by the zero byte of the first character.
    if len(data) > 1 and data[:2].count(0) == 1:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"
