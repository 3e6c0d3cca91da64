"""The API server's rules for metadata, checked before anything is written to either store."""

import re
from collections.abc import Iterator

from podnic.model import values
from podnic.model.base import Metadata, Problem

MAX_ANNOTATION_BYTES = 256 * 1024

_WORD = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_WORD_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


def problems(metadata: Metadata) -> Iterator[Problem]:
    for key, value in metadata.labels.items():
        yield from values.check(f"metadata.labels.{key}", _check_key, key)
        if value and not _WORD.fullmatch(value):
            message = f"{value!r} is not a label value; use {_WORD_RULE}"
            yield Problem(f"metadata.labels.{key}", message)
    for key in metadata.annotations:
        yield from values.check(f"metadata.annotations.{key}", _check_key, key.lower())
    size = sum(len(f"{key}{value}".encode()) for key, value in metadata.annotations.items())
    if size > MAX_ANNOTATION_BYTES:
        message = f"larger than {MAX_ANNOTATION_BYTES >> 10} KiB; shorten them"
        yield Problem("metadata.annotations", message)
    for index, finalizer in enumerate(metadata.finalizers):
        yield from values.check(f"metadata.finalizers[{index}]", _check_key, finalizer)


def _check_key(key: str) -> None:
    prefix, slash, name = key.rpartition("/")
    if slash:
        values.parse_name(prefix)
    if not _WORD.fullmatch(name):
        raise ValueError(f"{key!r} is not a valid key; after an optional domain/ use {_WORD_RULE}")
