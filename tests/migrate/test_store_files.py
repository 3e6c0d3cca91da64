"""Reading copies of a node's store file, and of host-local's state."""

import json

import pytest

from podnic.migrate.findings import Findings
from podnic.migrate.nv_ipam import store_files
from tests.support.migration import (
    signed,
)

GO_TEXT = (
    '{"version":1,"checksum":0,"pools":{"blue":{"name":"blue","entries":{"c1_net1":'
    '{"container_id":"c1","interface_name":"net1","ip_address":"192.0.2.5","metadata":'
    '{"create_time":"","pod_uuid":"","pod_name":"","pod_namespace":"","device_id":'
    r'"\u003cé\u0026\u003e","pool_config_snapshot":"{\"a\":1}"}}},"last_pool_config":"",'
    '"last_reserved_ip":""},"red":{"name":"red","entries":null,"last_pool_config":"",'
    '"last_reserved_ip":""}}}'
)


def read(path):
    findings = Findings()
    found = store_files.read("a", path, findings)
    return [(each.pool, str(each.address)) for each in found] or findings.faults


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_checksum_is_of_gos_spelling_however_the_copy_is_spelled(tmp_path, encoding):
    root = json.loads(signed(GO_TEXT))
    root["pools"] = dict(reversed(root["pools"].items()))
    (tmp_path / "store").write_text(json.dumps(root, indent=2, sort_keys=True), encoding)
    assert read(tmp_path / "store") == [("blue", "192.0.2.5")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GO_TEXT, "its checksum is 0"),
        (signed(GO_TEXT).replace("192.0.2.5", "192.0.2.6"), "its checksum is"),
        (signed(GO_TEXT)[:-9], "broken JSON"),
        (signed(GO_TEXT.replace('"version":1', '"version":2')), "its version is 2"),
        (signed(GO_TEXT.replace("192.0.2.5", "192.0.2")), "not an IP address"),
        (None, "cannot be read"),
    ],
)
def test_a_damaged_store_file_is_named(tmp_path, text, words):
    if text:
        (tmp_path / "store").write_text(text)
    (fault,) = read(tmp_path / "store")
    assert words in fault
    assert str(tmp_path) in fault


def test_an_empty_file_and_a_released_entry_hold_nothing(tmp_path):
    released = signed(GO_TEXT).replace(
        '"metadata"', '"released_at":"2025-01-01T00:00:00Z","metadata"'
    )
    for text in ("", released):
        (tmp_path / "store").write_text(text)
        assert read(tmp_path / "store") == []


def test_host_local_state_is_read_too(tmp_path):
    (tmp_path / "blue").mkdir()
    for name, text in {"192.0.2.5": "c1\r\nnet1", "lock": "", "last_reserved_ip.0": "x"}.items():
        (tmp_path / "blue" / name).write_text(text)
    assert read(tmp_path) == [("blue", "192.0.2.5")]


def test_a_copy_of_the_wrong_host_local_directory_is_noted(tmp_path):
    (tmp_path / "192.0.2.5").write_text("c1\r\nnet1")
    findings = Findings()
    assert store_files.read("a", tmp_path, findings) == []
    [note] = findings.notes
    assert "has no pool's directory" in note
