"""get and explain show what an edit has left behind, also where no controller runs."""

from podnic.model.base import set_condition
from tests.support.commands import hold
from tests.support.objects import claim, pool, vxnet


def test_a_stranded_claim(podnic):
    podnic.apply(vxnet(), pool(), claim(ips=["192.0.2.7"]))
    assert "Stranded" not in podnic.ok("get claims") + podnic.ok("get pools")
    podnic.apply(pool(subnet="198.51.100.0/24"))
    assert "Retained,Stranded" in podnic.ok("get claims")
    assert "stranded claims: 1, such as default/db" in podnic.ok("get pools -o wide")
    assert "Stranded:   claim default/db has 192.0.2.7 from pool blue" in podnic.ok("explain db")


def test_a_pod_that_needs_a_restart(podnic, sqlite_store):
    podnic.apply(vxnet(), pool(), claim(ips=["192.0.2.7"]))
    mark = set_condition((), "UpToDate", False, "RestartNeeded", "recreate pod web")
    sqlite_store.update_status(hold(sqlite_store).with_status(conditions=mark))
    assert "Held,RestartNeeded" in podnic.ok("get claims")
    assert "RestartNeeded" in podnic.ok("get pools")
    assert "Restart:    recreate pod web" in podnic.ok("explain db")
