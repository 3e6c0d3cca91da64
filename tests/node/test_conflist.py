"""The daemon's CNI config, which other software edits too."""

import json
from pathlib import Path

import pytest

from podnic.model.errors import InvalidRequest
from podnic.node.cni import conflist

ISTIO, TUNING = {"type": "istio-cni", "log_level": "info"}, {"type": "tuning", "mtu": 1400}


class File:
    def __init__(self, directory):
        self.path = directory / conflist.FILE_NAME

    def write(self, services="10.96.0.0/16", chain=()):
        conflist.write(self.path.parent, conflist.render(Path("/s"), [services], [], chain))
        return json.loads(self.path.read_text())

    def chain(self, plugin, encoding="utf-8", **keys):
        config = json.loads(self.path.read_text()) | keys
        text = json.dumps(config | {"plugins": [*config["plugins"], plugin]}, indent="\t")
        self.path.write_bytes(text.replace("\n", "\r\n").encode(encoding))


@pytest.fixture
def file(tmp_path):
    return File(tmp_path)


def test_what_others_added_stays_and_is_not_even_rewritten(file):
    file.write()
    file.chain(ISTIO, disableCheck=True)
    theirs = file.path.read_bytes()

    file.write()
    assert file.path.read_bytes() == theirs

    written = file.write("10.97.0.0/16")
    assert written["plugins"][0]["serviceCIDRs"] == ["10.97.0.0/16"]
    assert (written["plugins"][1:], written["disableCheck"]) == ([ISTIO], True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_edit_that_the_runtime_could_not_read_is_kept_and_made_readable(file, encoding):
    file.write()
    file.chain(ISTIO, encoding)

    assert file.write()["plugins"][1:] == [ISTIO]


def test_the_flags_plugins_come_and_go_with_it(file):
    file.write()
    file.chain(ISTIO)

    assert file.write(chain=[TUNING])["plugins"][1:] == [TUNING, ISTIO]
    assert file.write(chain=[TUNING | {"mtu": 1300}])["plugins"][1]["mtu"] == 1300
    assert file.write()["plugins"][1:] == [ISTIO]


@pytest.mark.parametrize("text", ['{"plugins": [', "[]", '{"plugins": [1]}'])
def test_a_damaged_file_is_replaced_and_kept(file, text):
    file.path.write_text(text)

    assert [each["type"] for each in file.write()["plugins"]] == ["podnic"]
    assert [each.read_text() for each in file.path.parent.glob(".*.damaged")] == [text]


@pytest.mark.parametrize("text", ["tuning", '{"type": "a"}', "[{}]", '[{"type": "podnic"}]'])
def test_a_wrong_chain_is_refused(text):
    with pytest.raises(InvalidRequest, match="--chain"):
        conflist.parse_chain(text)
