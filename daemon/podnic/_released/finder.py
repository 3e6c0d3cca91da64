"""The import hook that applies the tables. It leaves alone every module that they do not name."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

from podnic._released import forwarding
from podnic._released.tables import KEYWORDS, MEMBERS, MODULES, NAMES


def install() -> None:
    sys.meta_path.insert(0, Finder())


class Finder:
    def __init__(self) -> None:
        self._released = {key.partition(":")[0] for key in (*MODULES, *NAMES)}
        self._amended = {key.partition(":")[0] for key in (*MEMBERS, *KEYWORDS)}
        self._packages = {name.rpartition(".")[0] for name in self._released}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_released = name in self._released or name in self._packages
        if not is_released and name not in self._amended:
            return None
        spec = PathFinder.find_spec(name, path)
        # A directory that has only stale bytecode left is found too, but without an origin.
        if spec and spec.origin:
            spec.loader = _PresentLoader(name, spec.origin, name in self._released)
            return spec
        if not is_released:
            return None
        return ModuleSpec(name, _GoneLoader(), is_package=name in self._packages)  # type: ignore[arg-type]


class _PresentLoader(SourceFileLoader):
    """Loads one of today's modules, and then gives it what it had in a release."""

    def __init__(self, name: str, path: str, lost_names: bool) -> None:
        super().__init__(name, path)
        self._lost_names = lost_names

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        forwarding.amend(module)
        if self._lost_names:
            module.__class__ = forwarding.Module


class _GoneLoader:
    """Makes a stand-in for a module that no longer has a file."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return forwarding.GoneModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        for successor in forwarding.successors(module.__name__):
            import_module(successor)

    def get_code(self, name: str) -> CodeType:
        """What `python -m` runs."""
        runs = [
            f"runpy.run_module({successor!r}, run_name='__main__', alter_sys=True)"
            for successor in forwarding.successors(name)[:1]
        ]
        return compile("\n".join(["import runpy", *runs]), name, "exec")
