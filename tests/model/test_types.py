"""What the types and the errors give to the code that uses them."""

import subprocess
import sys

import pytest

from podnic.ipam.allocation.rivals import Taken
from tests.support.tools import REPOSITORY

CHANGES = """
from podnic.model.objects.claim import NICClaim

def change(claim: NICClaim) -> None:
    claim.with_status(epoch=1).with_spec(retain="never").with_metadata(labels={})
    claim.with_status(epok=1)
    claim.with_spec(retain=1)
    claim.status.replace(holdr=None)
"""


@pytest.mark.timeout(300)
def test_mypy_finds_a_misspelt_or_ill_typed_change(tmp_path):
    (tmp_path / "changes.py").write_text(CHANGES)
    command = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path, tmp_path / "changes.py"]
    output = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True).stdout
    errors = [line.split(":")[1] for line in output.splitlines() if ": error:" in line]
    assert errors == ["6", "7", "8"], output


def test_an_error_keeps_its_fields_when_it_is_said_of_something():
    bare = Taken("it is taken; twice", ["owner"], fix="choose another")
    error = bare.about("spec.ips")
    assert str(error) == "spec.ips: it is taken; twice; choose another"
    assert (error.reason, error.fix) == ("spec.ips: it is taken; twice", "choose another")
    assert (type(error), error.owners, error.subject) == (Taken, ["owner"], ("spec.ips", bare))
