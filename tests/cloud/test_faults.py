"""Bad input, and each way in which the cloud can let the controller down."""

import pytest
import yaml

from podnic.controller.context import NotLeading
from podnic.lab.qingcloud.switches import Limits
from podnic.model.errors import InvalidRequest
from podnic.store.protocol import Refused
from tests.support import objects
from tests.support.cloud.simulation import CLOUD_ID
from tests.support.controller import edit, fresh

FOREVER = float("inf")
FEW = {"ranges": [{"startIP": "192.0.2.50", "endIP": "192.0.2.54"}]}
ACTIONS = ("CreateNics", "AttachNics", "DetachNics", "DeleteNics", "DescribeNics", "DescribeJobs")
FAULTS = {
    "lost reply": {"http_status": 0, "applied": True},
    "lost request": {"http_status": 0},
    "503": {"http_status": 503, "times": 2},
    "5100 though applied": {"code": 5100, "applied": True},
}


def retry_like_kubelet(sim, seconds):
    """A new claim every 15 seconds, each given up at its first lasting error."""
    errors = set()
    for attempt in range(seconds // 15):
        pod = sim.begin(f"web-{attempt}", "a", retain="never")
        sim.run(1)
        errors.add(pod.error)
        sim.stop(pod.name)
        sim.run(14)
    return errors


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_spoilt_call_leaks_nothing(simulate, action, fault):
    sim = simulate()
    sim.cloud.account.lag_seconds = 6
    sim.cloud.inject(action, **FAULTS[fault])
    sim.live_a_life()
    assert not sim.cloud.gateway.faults[0].times


@pytest.mark.parametrize("action", ["AttachNics", "DetachNics"])
@pytest.mark.parametrize("job", ["failed", "done with failure"])
def test_a_failed_job_is_tried_again(simulate, action, job):
    sim = simulate()
    sim.cloud.inject(action, job=job)
    for node in "ab":
        pods = [sim.begin(name, node) for name in "xyz"]
        sim.wait(lambda pods=pods: all(pod.link for pod in pods))
        for name in "xyz":
            sim.stop(name)
    sim.assert_consistent()
    assert {nic.vm for nic in sim.cloud.nics()} == {"i-b"}


@pytest.mark.parametrize("action", ["AttachNics", "DetachNics"])
def test_an_endless_job_is_reported_and_holds_up_only_its_nic(simulate, action):
    sim = simulate()
    sim.start("db", "a")
    sim.stop("db")
    sim.cloud.inject(action, job="endless")
    moved, before = sim.begin("db", "b"), sim.mark()
    sim.wait(lambda: sim.blocker(sim.claim("db")))
    assert "has not ended" in sim.blocker(sim.claim("db")).message
    sim.start("x", "a")
    sim.start("y", "b")
    sim.run(900)
    assert sim.mark() - before < 100
    sim.cloud.heal()
    sim.wait(lambda: moved.link)
    sim.assert_consistent()


def test_a_job_that_the_cloud_has_forgotten_does_not_hide_the_others(simulate):
    sim = simulate()
    pods = [sim.begin("x", "a"), sim.begin("y", "b")]
    sim.wait(lambda: len(sim.cloud.account.jobs) == 2)
    del sim.cloud.account.jobs[sim.nic_of("x").status.job]
    sim.wait(lambda: pods[1].link, seconds=30)
    sim.wait(lambda: pods[0].link)


@pytest.mark.parametrize("console_is_quicker", [False, True])
def test_a_detach_that_arrives_late_finds_no_pod(simulate, console_is_quicker):
    sim = simulate()
    sim.start("db", "a")
    sim.stop("db")
    sim.cloud.inject("DetachNics", http_status=0, delay=58)
    sim.begin("db", "b")
    sim.wait(lambda: "DetachNics" in sim.writes())
    if console_is_quicker:
        sim.cloud.detach_in_console(sim.nic_of("db").status.nic_id)
    sim.stop("db")
    back = sim.begin("db", "a")
    sim.run(57)
    assert sim.writes()["DetachNics"] == 1
    assert not back.link
    sim.wait(lambda: back.link)
    sim.run(60)
    sim.assert_consistent()


def test_a_describe_that_lags_far_behind_takes_no_nic_from_its_pod(simulate):
    sim = simulate()
    sim.start("db", "a")
    sim.run(250)
    sim.move("db", "b")
    sim.cloud.account.lag_seconds = 200
    sim.wait(lambda: sim.nic_of("db").is_on("a"))
    sim.assert_consistent()
    assert sim.writes()["DetachNics"] == 1


def test_a_new_nic_that_describe_hides_for_long_is_not_made_again(simulate):
    sim = simulate(nodes="a", warm=1)
    sim.cloud.account.lag_seconds = 60
    sim.cloud.inject("AttachNics", code=5100)
    sim.wait(lambda: sim.spares() == {"a": 1})
    sim.assert_consistent()
    assert len(sim.our_nics()) == 1


@pytest.mark.parametrize("new_leader", [False, True])
def test_a_new_nic_that_describe_hides_is_not_taken_for_deleted(simulate, new_leader):
    sim = simulate()
    sim.cloud.account.lag_seconds = 50
    sim.start("db", "a")
    sim.store.delete(sim.nic_of("db"))
    sim.stop("db")
    sim.delete_claim("db")
    if new_leader:
        sim.restart()
    sim.wait(lambda: not sim.nics())
    assert sim.our_nics() == []


def test_a_nic_detached_in_the_console_is_attached_again(simulate, caplog):
    sim = simulate()
    link = sim.start("db", "a").link
    sim.cloud.detach_in_console(link)
    sim.wait(lambda: sim.cloud.nics()[0].vm == "i-a")
    assert f"NIC {link} was taken from i-a, and not by podnic" in caplog.text


def test_a_nic_deleted_in_the_console_is_replaced_with_the_same_address(store, simulate):
    sim = simulate()
    link = sim.start("db", "a").link
    addresses = sim.claim("db").status.addresses
    sim.stop("db")
    sim.cloud.delete_in_console(link)
    assert sim.start("db", "b").link != link
    assert sim.claim("db").status.addresses == addresses
    sim.assert_consistent()


def test_addresses_that_others_have_are_skipped_and_remembered(store, simulate):
    sim = simulate(pool=FEW)
    sim.cloud.add_nic(CLOUD_ID, "theirs", "192.0.2.50")
    sim.network.occupied |= {"192.0.2.51", "192.0.2.52"}
    for name in "xy":
        sim.start(name, "a")
    third = sim.begin("z", "a")
    sim.wait(lambda: "pool blue is full" in third.error)
    sim.stop("z")
    sim.stop("x")
    sim.delete_claim("x")
    sim.wait(lambda: len(sim.nics()) == 1)
    sim.start("x", "a")
    assert {each.address for each in sim.findings().taken} == sim.network.occupied
    sim.restart()
    before, third = sim.mark(), sim.begin("z", "a")
    sim.wait(lambda: "pool blue is full" in third.error)
    assert sim.writes(before) == {}


def test_a_refusal_of_every_address_does_not_use_up_the_pool(simulate):
    sim = simulate(pool=FEW)
    sim.cloud.inject("CreateNics", code=1400, times=FOREVER)
    pod = sim.begin("db", "a")
    sim.wait(lambda: "code 1400" in pod.error)
    sim.run(300)
    assert sim.findings().taken == ()
    sim.cloud.heal()
    sim.wait(lambda: pod.link)


def test_a_wrong_key_is_reported_and_a_new_one_picked_up(simulate):
    sim = simulate()
    sim.cloud.write_config(sim.config, qy_secret_access_key="wrong")
    assert all("code 1200" in error for error in retry_like_kubelet(sim, 300))
    assert sim.blocker(sim.vxnet).reason == "BadCredentials"
    assert sim.mark() <= 7
    sim.cloud.write_config(sim.config)
    pod = sim.begin("db", "a")
    sim.wait(lambda: pod.link, seconds=15)
    assert sim.blocker(sim.vxnet) is None


@pytest.mark.parametrize("code", [2400, 2500, 5200])
def test_exhaustion_is_reported_without_a_storm_and_moves_go_on(simulate, code):
    sim = simulate()
    sim.start("db", "a")
    sim.cloud.inject("CreateNics", code=code, times=FOREVER)
    before = sim.mark()
    errors = retry_like_kubelet(sim, 300)
    assert all(f"code {code}: injected fault" in error for error in errors)
    assert sim.mark() - before <= 16
    sim.move("db", "b")
    sim.cloud.heal()
    sim.start("web", "a")
    sim.assert_consistent()


def test_an_unknown_vxnet_is_reported_until_it_exists(simulate):
    sim = simulate()
    del sim.cloud.account.networks[CLOUD_ID]
    assert all(f"QingCloud has no VxNet {CLOUD_ID}" in e for e in retry_like_kubelet(sim, 300))
    assert sim.blocker(sim.vxnet).reason == "UnknownVxNet"
    assert sim.mark() <= 14
    network = sim.cloud.add_vxnet(CLOUD_ID, "192.0.2.0/24")
    network.in_vpc = False
    sim.wait(lambda: sim.blocker(sim.vxnet).reason == "NotInVPC")
    network.in_vpc = True
    sim.start("db", "a")


def test_a_corrected_vxnet_id_does_not_wait_out_the_wrong_ones_pause(simulate):
    sim = simulate()
    del sim.cloud.account.networks[CLOUD_ID]
    sim.cloud.add_vxnet("vxnet-right", "192.0.2.0/24")
    sim.run(1100)
    assert sim.blocker(sim.vxnet).reason == "UnknownVxNet"
    sim.store.delete(sim.vxnet)
    right = sim.store.create(objects.vxnet(qingcloud={"id": "vxnet-right"}))
    sim.run(1)
    [condition] = fresh(sim.store, right).status.conditions
    assert (condition.type, condition.status) == ("CloudReady", "True")


def test_a_write_that_the_store_refuses_stalls_no_move(simulate, monkeypatch):
    def refuse(item, **options):
        raise Refused("an admission policy forbids it")

    sim = simulate()
    sim.start("db", "a")
    sim.stop("db")
    sim.keep_warm(1)
    sim.begin("db", "b")
    monkeypatch.setattr(sim.store, "create", refuse)
    with pytest.raises(Refused):
        sim.engine.run_round()
    assert sim.writes()["DetachNics"] == 1


@pytest.mark.parametrize(
    ("wrong", "advice"),
    [
        ({"subnet": "192.0.2.0/25"}, "set spec.subnet to 192.0.2.0/24"),
        ({"gateway": "192.0.2.9"}, "set spec.gateway to 192.0.2.1"),
    ],
)
def test_a_pool_is_checked_against_the_cloud(simulate, wrong, advice):
    sim = simulate(pool=wrong, warm=1)
    pod = sim.begin("db", "a")
    sim.wait(lambda: advice in pod.error)
    assert advice in sim.blocker(sim.pool).message
    assert sim.writes() == {}
    edit(sim.store, sim.pool, lambda p: p.with_spec(subnet="192.0.2.0/24", gateway="192.0.2.1"))
    sim.wait(lambda: pod.link)
    assert sim.blocker(sim.pool) is None


def test_an_ipv6_pool_is_refused(simulate):
    sim = simulate()
    six = sim.store.create(objects.pool("six", subnet="2001:db8::/64"))
    with pytest.raises(InvalidRequest, match="pool six is IPv6"):
        sim.begin("db", "a", pools=["blue", "six"])
    sim.stop("db")
    sim.wait(lambda: sim.blocker(six))


def test_the_budget_is_kept_and_housekeeping_leaves_some_for_pods(simulate):
    sim = simulate(nodes="abcde", warm=20, limits=Limits(requests_per_hour=100))
    sim.cloud.write_config(sim.config, requests_per_hour=100)
    sim.run(30)
    assert sim.mark() == 60
    assert sim.engine.budget.remaining == 40
    pod = sim.begin("db", "a", ips=["192.0.2.254"])
    sim.wait(lambda: pod.link, seconds=60)
    while not sim.blocker(sim.claim("db")):
        node = "ab"[pod.node == "a"]
        sim.stop("db")
        pod = sim.begin("db", node)
        sim.wait(lambda pod=pod: pod.link or sim.blocker(sim.claim("db")), seconds=60)
    assert sim.blocker(sim.claim("db")).reason == "BudgetSpent"
    assert sim.mark() == 100


def test_a_controller_that_no_longer_leads_sends_nothing(simulate):
    sim = simulate()
    sim.start("db", "a")
    sim.stop("db")
    sim.begin("db", "b")

    def lose_leadership(item, **options):
        sim.leading = item.status.phase != "Detaching"
        return update_status(item, **options)

    update_status, sim.store.update_status = sim.store.update_status, lose_leadership
    with pytest.raises(NotLeading):
        sim.run(60)
    assert sim.nic_of("db").status.phase == "Detaching"
    assert "DetachNics" not in sim.writes()


def test_a_new_leader_settles_the_open_job_first(simulate):
    sim = simulate()
    sim.start("db", "a")
    sim.stop("db")
    moved = sim.begin("db", "b")
    sim.wait(lambda: sim.nic_of("db").status.job)
    sim.restart()
    before = sim.mark()
    sim.wait(lambda: moved.link, seconds=30)
    assert sim.cloud.gateway.requests[before].action == "DescribeJobs"
    assert sim.writes(before) == {"AttachNics": 1}


def test_a_config_that_is_being_rewritten_leaves_the_last_key_in_use(simulate):
    sim = simulate()
    sim.start("x", "a")
    sim.config.write_text(yaml.safe_dump({"zone": "lab1"}))
    assert sim.start("y", "a").link
