"""The API client, over HTTP on loopback."""

import logging
import socket
import ssl
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import pytest

from podnic.controller.cloud.api.budget import Budget
from podnic.controller.cloud.api.client import Client
from podnic.controller.cloud.api.config import Config
from podnic.controller.cloud.api.errors import CloudError, Effect
from podnic.controller.cloud.api.signing import signed_query
from podnic.controller.cloud.api.transport import Transport
from podnic.lab.cluster.credentials import Authority
from podnic.lab.qingcloud.stand_in import StandIn
from tests.support.cloud.simulation import CLOUD_ID, Kernels

FOREVER = float("inf")


@pytest.fixture
def config(stand_in, tmp_path):
    return stand_in.write_config(tmp_path / "config.yaml")


@pytest.fixture
def transport(config):
    with closing(Transport(config, Budget(time.monotonic), lambda: None)) as transport:
        transport.reload()
        yield transport


@pytest.fixture
def client(transport):
    return Client(transport)


def failure(call, *arguments):
    with pytest.raises(CloudError) as raised:
        call(*arguments)
    return raised.value


@pytest.mark.parametrize(
    ("zone", "signature"),
    [
        ("pek1", "32bseYy39DOlatuewpeuW5vpmW51sD1A/JdGynqSpP8="),
        ("pek3a", "byjccvWIvAftaq+oublemagH3bYAlDWxxLFAzAsyslw="),
    ],
)
def test_signing_gives_the_vendors_test_vectors(zone, signature):
    keys = {"qy_access_key_id": "QYACCESSKEYIDEXAMPLE", "qy_secret_access_key": "SECRETACCESSKEY"}
    parameters = {
        "count": 1,
        "image_id": "centos64x86a",
        "instance_name": "demo",
        "instance_type": "small_b",
        "login_mode": "passwd",
        "login_passwd": "QingCloud20130712",
        "vxnets": ["vxnet-0"],
    }
    at = datetime(2013, 8, 27, 14, 30, 10, tzinfo=UTC)
    query = signed_query(Config(**keys, zone=zone), "RunInstances", parameters, at)
    assert parse_qs(query)["signature"] == [signature]


def test_text_reaches_the_cloud_as_text(stand_in, client):
    name = "a b+c&action=DeleteNics/网卡~%20"
    made = client.create_nic(CLOUD_ID, name, "192.0.2.50")
    assert stand_in.account.nics[made.nic_id].name == name


def test_every_page_is_read(stand_in, client):
    ids = [stand_in.add_nic(CLOUD_ID, f"nic-{number}").id for number in range(230)]
    assert [nic.nic_id for nic in client.describe_nics("vxnets", [CLOUD_ID])] == ids
    assert stand_in.calls() == {"DescribeNics": 3}
    assert [nic.nic_id for nic in client.describe_nics("nics", ids[:120])] == ids[:120]


def test_no_ids_do_not_mean_every_nic(stand_in, client):
    assert client.describe_nics("nics", []) == []
    assert stand_in.calls() == {}


def test_a_list_that_shifts_between_pages_proves_no_absence(stand_in, config):
    nics = [stand_in.add_nic(CLOUD_ID, f"nic-{number}") for number in range(150)]

    def delete_one_after_the_first_page():
        if len(stand_in.gateway.requests) == 1:
            stand_in.delete_in_console(nics[0].id)

    with closing(Transport(config, Budget(time.monotonic), delete_one_after_the_first_page)) as t:
        t.reload()
        assert "changed while" in str(failure(Client(t).describe_nics, "vxnets", [CLOUD_ID]))


@pytest.mark.parametrize(
    ("fault", "effect", "lasting", "reads"),
    [
        ({"code": 1100}, Effect.NONE, False, 1),
        ({"code": 1200}, Effect.NONE, True, 1),
        ({"code": 1300}, Effect.NONE, True, 3),
        ({"code": 1400}, Effect.NONE, False, 1),
        ({"code": 2400}, Effect.NONE, True, 1),
        ({"code": 2500}, Effect.NONE, True, 1),
        ({"code": 5000}, Effect.UNKNOWN, False, 1),
        ({"code": 5100}, Effect.UNKNOWN, False, 1),
        ({"code": 5200}, Effect.NONE, True, 1),
        ({"code": 5300}, Effect.NONE, False, 1),
        ({"http_status": 404}, Effect.NONE, True, 1),
        ({"http_status": 503}, Effect.UNKNOWN, False, 1),
        ({"http_status": 504}, Effect.OPEN, False, 1),
        ({"http_status": 0}, Effect.OPEN, False, 3),
    ],
)
def test_a_failure_is_classed_and_only_a_read_is_sent_again_at_once(
    stand_in, client, fault, effect, lasting, reads
):
    stand_in.inject(times=FOREVER, **fault)
    error = failure(client.create_nic, CLOUD_ID, "nic", "192.0.2.50")
    assert (error.effect, error.lasting, error.code) == (effect, lasting, fault.get("code", 0))
    failure(client.describe_vxnet, CLOUD_ID)
    assert stand_in.calls() == {"CreateNics": 1, "DescribeVxnets": reads}


def test_a_wrong_clock_is_named(stand_in, client):
    stand_in.gateway.clock_skew = timedelta(minutes=5)
    assert "check the clock" in str(failure(client.describe_vxnet, CLOUD_ID))


def test_a_server_that_never_answers_meets_the_deadline(stand_in, config, transport, client):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        stand_in.write_config(config, port=silent.getsockname()[1], connection_timeout=0.2)
        transport.reload()
        assert failure(client.detach_nics, ["52:54:00:00:00:01"]).effect is Effect.OPEN


def test_a_refused_connection_has_had_no_effect(stand_in, config, transport, client):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        stand_in.write_config(config, port=deaf.getsockname()[1])
        transport.reload()
        error = failure(client.detach_nics, ["52:54:00:00:00:01"])
    assert error.effect is Effect.NONE
    assert "cannot connect to http://127.0.0.1" in str(error)


def test_a_rotated_key_is_used_from_the_next_reload(stand_in, config, transport, client):
    stand_in.gateway.keys.clear()
    stand_in.write_config(config)
    assert failure(client.describe_vxnet, CLOUD_ID).reason == "BadCredentials"
    assert transport.reload()
    assert client.describe_vxnet(CLOUD_ID).router.ip_network == "192.0.2.0/24"


@pytest.mark.parametrize("host", ["IP:127.0.0.1", "DNS:another.example"])
def test_tls_needs_a_trusted_issuer_and_the_right_name(
    config, transport, client, tmp_path, monkeypatch, host
):
    authority = Authority(tmp_path / "keys")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("cloud", hosts=[host]))
    with StandIn(Kernels(), tls=tls) as cloud:
        cloud.add_vxnet(CLOUD_ID, "192.0.2.0/24")
        cloud.write_config(config)
        transport.reload()
        assert failure(client.describe_vxnet, CLOUD_ID).reason == "BadCertificate"
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
        if host.startswith("IP"):
            assert client.describe_vxnet(CLOUD_ID)
        else:
            assert "mismatch" in str(failure(client.describe_vxnet, CLOUD_ID))
            assert cloud.calls() == {}


def test_no_key_or_signature_is_in_a_log_or_an_error(stand_in, config, transport, client, caplog):
    caplog.set_level(logging.DEBUG)
    said = []
    client.describe_vxnet(CLOUD_ID)
    for status in (0, 404, 503):
        stand_in.inject("DetachNics", http_status=status)
        said.append(failure(client.detach_nics, ["52:54:00:00:00:01"]))
    [(key, secret)] = stand_in.gateway.keys.items()
    # The cloud's own messages quote the signature, and then the key.
    for keys in ({key: "another secret"}, {}):
        stand_in.gateway.keys = keys
        said.append(failure(client.describe_vxnet, CLOUD_ID))
        assert "[***]" in str(said[-1])
    logging.getLogger("podnic").error("%s", said, exc_info=said[0])
    assert "DescribeVxnets: 0" in caplog.text
    assert [word for word in (key, secret, "signature=") if word in caplog.text] == []
