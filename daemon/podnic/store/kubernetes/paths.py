"""URLs of objects and collections. Users' text never changes their meaning."""

import re
from urllib.parse import quote

from podnic.model.base import Key, Resource
from podnic.store.protocol import Selector

_LABEL_TEXT = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_LABEL_KEY = re.compile(r"([-a-z0-9.]+/)?[-\w.]+", re.ASCII)
_NOTHING = "none,!none"


def can_exist(kind: type[Resource], key: Key) -> bool:
    return _is_segment(key.name) and (not kind.NAMESPACED or _is_segment(key.namespace))


def collection(kind: type[Resource], namespace: str = "") -> str:
    root = "apis" if "/" in kind.API_VERSION else "api"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and kind.NAMESPACED else ""
    return f"/{root}/{kind.API_VERSION}{scope}/{kind.PLURAL}"


def single(kind: type[Resource], key: Key) -> str:
    return f"{collection(kind, key.namespace)}/{quote(key.name, safe='')}"


def selection(kind: type[Resource], selector: Selector) -> tuple[str, dict[str, str]]:
    """The path and the query. What no object could have selects nothing."""
    if selector.namespace and not _is_segment(selector.namespace):
        return collection(kind), {"labelSelector": _NOTHING}
    labels = [
        f"{key}={value}" if _LABEL_KEY.fullmatch(key) and _LABEL_TEXT.fullmatch(value) else _NOTHING
        for key, value in selector.labels.items()
    ]
    for key, texts in selector.among.items():
        valid = ",".join(sorted(filter(_LABEL_TEXT.fullmatch, texts)))
        labels.append(f"{key} in ({valid})" if valid and _LABEL_KEY.fullmatch(key) else _NOTHING)
    fields = [f"{path}={_escape(value)}" for path, value in selector.fields.items()]
    query = {"labelSelector": ",".join(labels), "fieldSelector": ",".join(fields)}
    return collection(kind, selector.namespace), {key: text for key, text in query.items() if text}


def _is_segment(text: str) -> bool:
    return text not in ("", ".", "..") and text.isprintable() and not set(text) & set("/%")


def _escape(value: str) -> str:
    return re.sub(r"[\\,=]", r"\\\g<0>", value)
