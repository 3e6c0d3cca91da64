"""What a paused pool costs a daemon."""

from podnic.model.objects.nic_node import NICNode
from tests.support.node.site import QUICK
from tests.support.objects import pool, span
from tests.support.waiting import eventually


def test_a_pause_is_reported_once_and_then_costs_nothing(rig):
    rig.network()
    a = rig.start("a", args=QUICK)

    def report():
        return rig.store.get(NICNode, "a").status.reconciled_at

    before = report()
    rig.apply(pool("paused", ranges=span(200, 201), paused=True))
    after = eventually(lambda: report() > before and report())
    pod = rig.fabric.add_sandbox()
    for _ in range(5):  # Each address is freed only by a later pass.
        a.add(pod).checked()
        pod.close()
        eventually(lambda: rig.allocated() == [])
        pod = rig.fabric.add_sandbox()
    assert report() == after
