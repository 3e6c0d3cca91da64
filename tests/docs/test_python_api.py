"""The page on the Python API names all of it, and its example runs."""

import re

from podnic import api
from tests.support import objects
from tests.support.tools import REPOSITORY

PAGE = (REPOSITORY / "docs" / "python.md").read_text()


def test_the_page_lists_exactly_the_api():
    first_cells = re.findall(r"^\| (`.*?) \|", PAGE, re.M)
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(api.__all__)


def test_the_example_binds_a_claim(sqlite_store, monkeypatch, capsys):
    for item in (objects.vxnet(), objects.pool()):
        sqlite_store.create(item)
    monkeypatch.setenv("PODNIC_STORE", sqlite_store.url)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], {})
    assert capsys.readouterr().out == "192.0.2.53/24\n"
