"""What the admission policies say to an administrator who deletes podnic's locks or CRDs."""

import pytest

from podnic.ipam.claiming import claims
from podnic.model.lifecycle.holds import Hold
from tests.support.controller import allocated, bound, hold, network
from tests.support.waiting import eventually

LOCKED = ["02:00:00:00:00:07", "192.0.2.7"]


@pytest.fixture
def held(rbac, kube_store):
    network(kube_store)
    return hold(kube_store, bound(kube_store, ips=LOCKED[1:], mac=LOCKED[0], retain="never"))


def refusal(apiserver, *words):
    return apiserver.kubectl("delete", *words, check=False).stderr


@pytest.mark.parametrize(
    "words",
    [
        ["allocations.podnic.io", "lan.192-0-2-7"],
        ["allocations.podnic.io", "lan.mac-02-00-00-00-00-07", "--now"],
        ["allocations.podnic.io", "--all"],
        ["--raw", "/apis/podnic.io/v1alpha1/allocations"],
    ],
)
def test_kubectl_deletes_no_allocation(rbac, kube_store, held, words):
    assert "could be given out twice" in refusal(rbac, *words)
    assert allocated(kube_store) == LOCKED


def test_force_overrides_the_policy(rbac, kube_store, held):
    rbac.kubectl("delete", "allocations.podnic.io", "--all", "--force", "--grace-period=0")
    assert allocated(kube_store) == []


@pytest.mark.parametrize("plural", ["allocations", "nicclaims", "ippools", "vxnets", "nicnodes"])
def test_a_crd_can_be_deleted_only_once_no_address_is_in_use(rbac, kube_store, held, plural):
    words = ("crd", f"{plural}.podnic.io", "--dry-run=server")
    eventually(lambda: "still has addresses in use" in refusal(rbac, *words), timeout=60)
    claims.release(kube_store, held.key, Hold.on(held))
    eventually(lambda: refusal(rbac, *words) == "")
