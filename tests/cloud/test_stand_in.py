"""The stand-in as the vendor's own client sees it, so that it does not merely agree with podnic."""

import pytest
from qingcloud.iaas.connection import APIConnection

from podnic.lab.qingcloud.switches import Limits
from tests.support.cloud.simulation import CLOUD_ID


def connect(stand_in, **changes):
    """With no keys the SDK would ask a metadata service, so that too is the stand-in's port."""
    settings = stand_in.new_config() | changes
    own = {"credential_proxy_host": settings["host"], "credential_proxy_port": settings["port"]}
    return APIConnection(**settings, **own, retry_time=1)


@pytest.fixture
def sdk(stand_in):
    return connect(stand_in)


def create(sdk, count=1):
    return [nic["nic_id"] for nic in sdk.create_nics(CLOUD_ID, count=count)["nics"]]


def test_the_sdk_makes_moves_and_deletes_a_nic(stand_in, sdk):
    made = sdk.create_nics(CLOUD_ID, nic_name="a b+网卡", private_ips=["192.0.2.50"])
    assert (made["ret_code"], made["action"]) == (0, "CreateNicsResponse")
    ids = [made["nics"][0]["nic_id"]]

    def after(started):
        [job] = sdk.describe_jobs(jobs=[started["job_id"]])["job_set"]
        [nic] = sdk.describe_nics(nics=ids)["nic_set"]
        return job["status"], nic["status"], nic["instance_id"], nic["private_ip"]

    for vm in ("i-a", "i-b"):
        assert after(sdk.attach_nics(ids, vm)) == ("successful", "in-use", vm, "192.0.2.50")
        assert stand_in.account.links == {ids[0]: vm}
        assert sdk.attach_nics(ids, "i-a")["ret_code"] == sdk.delete_nics(ids)["ret_code"] == 1400
        assert after(sdk.detach_nics(ids)) == ("successful", "available", "", "192.0.2.50")
    assert sdk.describe_nics(nic_name="a b+网卡")["total_count"] == 1
    assert sdk.modify_nic_attributes(ids[0], private_ip="192.0.2.51")["ret_code"] == 0
    assert [nic.address for nic in stand_in.nics()] == ["192.0.2.51"]
    assert sdk.delete_nics(ids)["ret_code"] == 0
    assert stand_in.nics() == []


def test_a_job_takes_its_time(stand_in, sdk):
    stand_in.account.job_seconds = 3600
    job = sdk.attach_nics(create(sdk), "i-a")["job_id"]
    assert sdk.describe_jobs(jobs=[job])["job_set"][0]["status"] == "working"
    assert stand_in.account.links == {}


def test_a_vxnet_shows_its_subnet_and_gateway(sdk):
    [vxnet] = sdk.describe_vxnets(vxnets=[CLOUD_ID])["vxnet_set"]
    assert vxnet["router"]["ip_network"] == "192.0.2.0/24"
    assert vxnet["router"]["manager_ip"] == "192.0.2.1"


@pytest.mark.parametrize("wrong", ["qy_access_key_id", "qy_secret_access_key"])
def test_signatures_are_checked(stand_in, wrong):
    assert connect(stand_in, **{wrong: "WRONG"}).describe_nics()["ret_code"] == 1200


def test_pages_have_20_items_and_at_most_100(sdk):
    ids = create(sdk, 130)
    assert len(sdk.describe_nics(nics=ids[:30])["nic_set"]) == 20
    page = sdk.describe_nics(vxnets=[CLOUD_ID], offset=10, limit=500)
    assert ([nic["nic_id"] for nic in page["nic_set"]], page["total_count"]) == (ids[10:110], 130)


def test_a_vm_takes_63_more_nics_and_a_vxnet_252(sdk):
    ids = create(sdk, 252)
    assert sdk.create_nics(CLOUD_ID)["ret_code"] == 2500
    assert [sdk.attach_nics([id], "i-a")["ret_code"] for id in ids[:64]] == [0] * 63 + [2500]


def test_a_primary_nic_cannot_be_detached(sdk):
    primary = next(nic for nic in sdk.describe_nics()["nic_set"] if nic["role"] == 1)
    assert sdk.detach_nics([primary["nic_id"]])["ret_code"] == 1400


def test_the_request_quota_is_enforced(stand_in, sdk):
    stand_in.account.limits = Limits(requests_per_hour=3)
    assert [sdk.describe_nics()["ret_code"] for _ in range(4)] == [0, 0, 0, 2500]
