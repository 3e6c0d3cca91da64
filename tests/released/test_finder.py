"""The finder, with tables of its own, on a copy of it in a small package."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import podnic

FILES = {
    "_released/tables/sample.py": """
MODULES = {
    "podnic.area.moved": "podnic.area.whole",
    "podnic.area.split": ("podnic.area.whole", "podnic.area.kept"),
    "podnic.area.grown": "podnic.area.grown.core",
    "podnic.gone": "podnic.area",
    "podnic.gone.whole": "podnic.area.whole",
    "podnic.gone.__main__": "podnic.area.whole",
}
NAMES = {
    "podnic.area.kept:OLD_LIMIT": "podnic.area.whole:LIMIT",
    "podnic.area.moved:limit": "podnic._released.adapters.sample:limit",
    "podnic.gone.whole:OLD_LIMIT": "podnic.area.whole:LIMIT",
}
MEMBERS = {
    "podnic.area.kept:Box": {
        "width": "size", "enlarge": "grow", "area": "podnic._released.adapters.sample:area",
    },
}
KEYWORDS = {
    "podnic.area.kept:Box": {"width": "size"},
    "podnic.area.kept:Box.grow": {"amount": "by"},
    "podnic.area.kept:Pair": {"first": "left"},
}
""",
    "_released/adapters/sample.py": """
from podnic.area import whole
def limit(extra): return whole.limit() + extra
area = property(lambda box: box.size ** 2)
""",
    "area/__init__.py": "",
    "area/whole.py": """
import sys
LIMIT = 1
def limit(): return LIMIT
if __name__ == "__main__": print("ran", *sys.argv[1:])
""",
    "area/kept.py": """
import dataclasses, typing
@dataclasses.dataclass
class Box:
    size: int
    def grow(self, by): return self.size + by
class Pair(typing.NamedTuple):
    left: int
""",
    "area/grown/__init__.py": "",
    "area/grown/core.py": "from podnic.area.grown import part\nVALUE = part.VALUE",
    "area/grown/part.py": "VALUE = 3",
    "gone/__pycache__/stale.pyc": "",
}

PROGRAMS = {
    "a moved module has the same objects": """
from podnic.area import split, whole, kept
from podnic.area.split import *
assert split.limit is whole.limit is limit and Box is kept.Box
assert not hasattr(split, "missing")
""",
    "a patch reaches the code, and is undone": """
from unittest import mock
from podnic.area import whole
for name in ("podnic.area.moved.LIMIT", "podnic.area.kept.OLD_LIMIT"):
    with mock.patch(name, 5):
        assert whole.limit() == 5
    assert whole.limit() == 1
""",
    "an adapter is loaded on first use, and only under the old path": """
import sys
from podnic.area import kept, moved, whole
assert "podnic._released.adapters.sample" not in sys.modules
assert (moved.limit(2), whole.limit()) == (3, 1)
""",
    "a moved package keeps its modules apart from today's": """
import podnic.area.whole
from podnic.gone import whole
assert whole.OLD_LIMIT == 1 and not hasattr(podnic.area.whole, "OLD_LIMIT")
""",
    "a module became a package": """
from podnic.area.grown import part, VALUE
assert VALUE == 3
""",
    "members and keywords": """
import dataclasses
from podnic.area.kept import Box, Pair
box = Box(width=2)
box.width += 1
assert (box.size, box.enlarge(amount=1), box.area) == (3, 4, 9)
assert dataclasses.replace(box, width=7) == Box(7) and Pair(first=1).left == 1
""",
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    root, real = tmp_path_factory.mktemp("finder"), Path(podnic.__file__).parent
    for name in ("", "_released/", "_released/tables/", "_released/adapters/"):
        (root / "podnic" / name).mkdir()
        shutil.copy(real / name / "__init__.py", root / "podnic" / name)
    for module in real.glob("_released/*.py"):
        shutil.copy(module, root / "podnic/_released")
    for name, text in FILES.items():
        (root / "podnic" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "podnic" / name).write_text(text)

    def run(*arguments):
        command = [sys.executable, "-S", *arguments]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("case", PROGRAMS)
def test_a_released_program_works(python, case):
    assert python("-c", f"{PROGRAMS[case]}\nprint('done')") == "done\n"


@pytest.mark.parametrize("module", ["podnic.area.moved", "podnic.gone"])
def test_an_old_path_runs_as_a_program(python, module):
    assert python("-m", module, "now") == "ran now\n"
