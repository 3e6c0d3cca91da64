"""The config.yaml that QingCloud's users already have. Nothing here makes a request."""

import pytest

from podnic.controller.cloud.api.config import load_config
from podnic.model.errors import InvalidRequest

SECRET = "SECRET0123"
PLAIN = f"qy_access_key_id: 'KEYID'\nqy_secret_access_key: '{SECRET}'\nzone: 'pek3'\n"


def load(tmp_path, content):
    path = tmp_path / "config.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_config(path)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("'", ""),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "  # 青云\n"),
        PLAIN.replace("'pek3'", '" pek3 "'),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        f"---\n{PLAIN}---\n",
        f"{PLAIN}log_level: warn\nzone: pek3\nhost:\nport: ~\n",
        f'{{"qy_access_key_id": "KEYID", "qy_secret_access_key": "{SECRET}", "zone": "pek3"}}',
    ],
)
def test_it_is_read_however_it_was_saved(tmp_path, content):
    config = load(tmp_path, content)
    assert (config.qy_access_key_id, config.qy_secret_access_key) == ("KEYID", SECRET)
    assert (config.zone, config.url) == ("pek3", "https://api.qingcloud.com/iaas/")
    assert SECRET not in repr(config)


def test_a_private_clouds_endpoint_is_put_together(tmp_path):
    config = load(tmp_path, f"{PLAIN}host: api.example\nport: '7777'\nprotocol: HTTP\nuri: /iaas\n")
    assert config.url == "http://api.example:7777/iaas"


@pytest.mark.parametrize("key", ["0123456", "1e10", "no"])
def test_a_key_that_looks_like_a_number_stays_as_written(tmp_path, key):
    assert load(tmp_path, PLAIN.replace("'KEYID'", key)).qy_access_key_id == key


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "qy_access_key_id is missing"),
        (PLAIN.replace("zone: 'pek3'\n", ""), "zone is missing, set it to the VMs' zone"),
        (PLAIN.replace(SECRET, f"{SECRET} x"), "qy_secret_access_key is not valid"),
        (PLAIN.replace(f"'{SECRET}'", f"[{SECRET}]"), "qy_secret_access_key is not valid"),
        (PLAIN.replace(f"'{SECRET}'", f"'{SECRET}"), "is not YAML"),
        (f"{PLAIN}host: https://api.example\n", "a host name without scheme or port"),
        (f"{PLAIN}Host: api.example\n", "line 4 has Host; write host"),
        (f"{PLAIN}zone: sh1\n", "line 4 sets zone a second time"),
        (f"{PLAIN}port: 70000\n", "port is not valid"),
        (f"{PLAIN}connection_timeout: 30s\n", "a number of seconds"),
        (f"KEYID,{SECRET}\n", "expected lines such as"),
        (b"\x00\xff\x01", "not plain text"),
    ],
)
def test_a_fault_is_named_without_quoting_the_secret(tmp_path, content, words):
    with pytest.raises(InvalidRequest, match=words) as raised:
        load(tmp_path, content)
    assert SECRET not in str(raised.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidRequest, match=r"cannot read .*nowhere\.yaml"):
        load_config(tmp_path / "nowhere.yaml")
