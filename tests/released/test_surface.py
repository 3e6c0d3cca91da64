"""All that each release published still works, and the product uses none of the old names."""

import subprocess
import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest

from podnic._released import tables
from tests.released import interface, python_names
from tests.support.tools import REPOSITORY

each_release = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name
)

IMPORT_EVERYTHING = """
import sys
from tests.released import python_names
list(python_names.modules())
for name, module in sys.modules.items():
    if name.startswith("podnic._released.adapters.") or type(module).__name__ == "GoneModule":
        print(name)
"""


@each_release
def test_its_python_names_take_the_same_calls(release):
    faults = list(python_names.faults((release / "python.txt").read_text().splitlines()))
    assert not faults, "\n".join(["Add these to podnic/_released/tables:", *faults])


@each_release
def test_its_flags_keys_fields_rpcs_metrics_and_chart_values_remain(release):
    released = (release / "interface.txt").read_text().splitlines()
    assert sorted(set(released) - set(interface.record())) == []


@pytest.mark.parametrize(
    "entry",
    [
        "vanished",
        "Deadline.vanished",
        "Deadline()",
        "Deadline(renamed)",
        "Deadline(seconds, a, b, c)",
        "Deadline < builtins:Exception",
    ],
)
def test_a_broken_name_is_noticed(entry):
    assert len(list(python_names.faults(["podnic.runtime.deadline", f"  {entry}"]))) == 1


def test_every_entry_of_the_tables_leads_somewhere():
    adapters = [to for each in tables.MEMBERS.values() for to in each.values() if ":" in to]
    for path in (*tables.NAMES, *tables.MEMBERS, *tables.KEYWORDS, *adapters):
        module, _, name = path.partition(":")
        assert hasattr(import_module(module), name.partition(".")[0]), path


def test_the_product_imports_no_old_path():
    command = [sys.executable, "-c", IMPORT_EVERYTHING]
    assert subprocess.check_output(command, cwd=REPOSITORY, text=True, timeout=120) == ""


@pytest.mark.parametrize("tool", ["pytest", "mock"])
def test_a_patch_through_an_old_path_reaches_the_code_and_is_undone(tool):
    old, new = map(import_module, ("podnic.ipam.early_claims", "podnic.ipam.claiming.early_claims"))
    before = new.KEEP_SECONDS
    with ExitStack() as stack:
        for value in (0, 1):
            if tool == "mock":
                stack.enter_context(mock.patch.object(old, "KEEP_SECONDS", value))
            else:
                stack.enter_context(pytest.MonkeyPatch.context()).setattr(
                    old, "KEEP_SECONDS", value
                )
            assert value == new.KEEP_SECONDS
    assert (before, before) == (old.KEEP_SECONDS, new.KEEP_SECONDS)
