"""Modules, members and keywords that pass reads and writes on to today's names."""

from collections.abc import Callable
from functools import reduce, wraps
from importlib import import_module
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

from podnic._released.tables import KEYWORDS, MEMBERS, MODULES, NAMES


def successors(module: str) -> tuple[str, ...]:
    found = MODULES.get(module, ())
    return (found,) if isinstance(found, str) else found


def _locate(start: Any, path: str) -> tuple[Any, str]:
    """The owner and the last name of "module:a.b", or of "a.b" counted from `start`."""
    module, _, dotted = path.rpartition(":")
    *steps, name = dotted.split(".")
    return reduce(getattr, steps, import_module(module) if module else start), name


class Module(ModuleType):
    """A module that has lost names. Writes follow them too, so that a patch reaches the code."""

    def __getattr__(self, name: str) -> Any:
        if f"{self.__name__}.{name}" in MODULES and not self._has_file(name):
            return import_module(f"{self.__name__}.{name}")
        for home in self._homes(name):
            return getattr(*home)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        is_child = isinstance(value, ModuleType) and value.__name__ == f"{self.__name__}.{name}"
        homes = [] if is_child else self._homes(name)
        earlier = [(*home, getattr(*home)) for home in homes if hasattr(*home)]
        vars(self).setdefault("__replaced__", {}).setdefault(name, []).append(earlier)
        for home in homes:
            setattr(*home, value)
        if not homes:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        # The name is not in this module's own dict, so a patch is undone by deleting it.
        replaced = vars(self).get("__replaced__", {}).get(name)
        if earlier := replaced and replaced.pop():
            for owner, attribute, value in earlier:
                setattr(owner, attribute, value)
            return
        homes = self._homes(name)
        vars(self).setdefault("__deleted__", {})[name] = homes
        for home in homes:
            delattr(*home)
        if not homes:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        listed = [key.partition(":")[2] for key in NAMES if key.startswith(f"{self.__name__}:")]
        moved = [name for each in successors(self.__name__) for name in vars(import_module(each))]
        return sorted({*vars(self), *listed, *(name for name in moved if name[:2] != "__")})

    def _homes(self, name: str) -> list[tuple[Any, str]]:
        """Where the name is now. The parts of a split module may each have imported it."""
        if name in vars(self) or name.startswith("__"):
            return []
        if target := NAMES.get(f"{self.__name__}:{name}"):
            return [_locate(self, target)]
        if self._has_file(name):
            return []
        parts = map(import_module, successors(self.__name__))
        homes = [(part, name) for part in parts if name in vars(part)]
        return homes or vars(self).get("__deleted__", {}).get(name, [])

    def _has_file(self, name: str) -> bool:
        """Whether the name is a submodule of today's, which the import system is about to load."""
        spec = PathFinder.find_spec(f"{self.__name__}.{name}", vars(self).get("__path__", []))
        return bool(spec and spec.origin)


class GoneModule(Module):
    @property
    def __all__(self) -> list[str]:
        return [name for name in dir(self) if not name.startswith("_")]


class _Member:
    """A released member of a class: another name for one of today's, or an adapter."""

    def __init__(self, target: str) -> None:
        self._target = target

    def __get__(self, instance: Any, owner: type) -> Any:
        if ":" in self._target:
            found = getattr(*_locate(None, self._target))
            return found.__get__(instance, owner) if hasattr(found, "__get__") else found
        if instance is None:
            return getattr(owner, self._target, self)
        return getattr(*_locate(instance, self._target))

    def __set__(self, instance: Any, value: Any) -> None:
        if ":" in self._target:
            getattr(*_locate(None, self._target)).__set__(instance, value)
        else:
            setattr(*_locate(instance, self._target), value)


def amend(module: ModuleType) -> None:
    """Give the module's classes their released members, and its functions their keywords."""
    prefix = f"{module.__name__}:"
    for key, members in MEMBERS.items():
        if key.startswith(prefix):
            for old, target in members.items():
                setattr(getattr(module, key.removeprefix(prefix)), old, _Member(target))
    for key, keywords in KEYWORDS.items():
        if key.startswith(prefix):
            owner, name = _locate(module, key.removeprefix(prefix))
            if isinstance(named := getattr(owner, name), type):
                owner, name = named, "__new__" if issubclass(named, tuple) else "__init__"
            found = vars(owner).get(name) or getattr(owner, name)
            if isinstance(found, staticmethod | classmethod):
                setattr(owner, name, type(found)(_accepting(keywords, found.__func__)))
            else:
                setattr(owner, name, _accepting(keywords, found))


def _accepting(keywords: dict[str, str], function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*positional: Any, **named: Any) -> Any:
        for old in keywords.keys() & named.keys():
            named[keywords[old]] = named.pop(old)
        return function(*positional, **named)

    vars(call)["released_keywords"] = keywords
    return call
