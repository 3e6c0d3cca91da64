"""Pods come, move and go under every fault at once. In the end the cloud equals the objects."""

import random
import secrets
import uuid

import pytest

from podnic.lab.qingcloud.actions import ACTIONS
from podnic.lab.qingcloud.switches import Switches
from tests.support.cloud.kills import Killer
from tests.support.cloud.simulation import CLOUD_ID

NODES, RETAINED, PASSING = "abc", ("db-0", "db-1", "db-2"), ("web-0", "web-1")
POOL = {"ranges": [{"startIP": "192.0.2.50", "endIP": "192.0.2.69"}]}
SPOILT_CALLS = (
    {"http_status": 0, "applied": True},
    {"http_status": 0},
    {"http_status": 0, "delay": 15},
    {"http_status": 504, "delay": 55},
    {"http_status": 503},
    {"http_status": 504, "applied": True},
    {"code": 5000, "applied": True},
    {"code": 5100},
    {"code": 2400},
    {"code": 2500},
)


class Storm:
    def __init__(self, sim, killer, chance):
        self.sim, self.cloud, self.killer, self.chance = sim, sim.cloud, killer, chance
        self.addresses = {}

    def blow(self, turns):
        faults = [getattr(self, name) for name in dir(self) if name.startswith("fault_")]
        for _ in range(-(-turns // len(faults))):
            for fault in self.chance.sample(faults, len(faults)):
                print(f"{self.sim.now:.0f}: {fault.__name__} {fault()}")
                self.churn()
                self.sim.run(self.chance.choice((0, 1, 5, 20, 70)))
                self.check_running_pods()

    def churn(self):
        name = self.chance.choice(RETAINED + PASSING)
        if name in self.sim.pods:
            self.sim.stop(name)
        if self.chance.random() < 0.8:
            self.begin(name)

    def begin(self, name):
        node = self.chance.choice(NODES)
        print(f"  {name} to {node}")
        self.sim.begin(name, node, **({"retain": "never"} if name in PASSING else {}))

    def check_running_pods(self):
        assert self.sim.kernels.cut_off == []
        for pod in self.sim.pods.values():
            if pod.link:
                address = str(self.sim.claim(pod.name).ips[0])
                assert self.cloud.account.nics[pod.link].address == address
                if pod.name in RETAINED:
                    assert self.addresses.setdefault(pod.name, address) == address

    def calm_down(self):
        self.killer.arm()
        self.cloud.heal()
        self.cloud.write_config(self.sim.config)
        self.cloud.account.lag_seconds = 0
        for name in sorted({*RETAINED, *PASSING} - self.sim.pods.keys()):
            self.begin(name)
        self.sim.wait(lambda: all(pod.link for pod in self.sim.pods.values()), seconds=2000)
        self.check_running_pods()

    def fault_spoil_a_write(self):
        action = self.chance.choice(("CreateNics", "AttachNics", "DetachNics", "DeleteNics"))
        return self._inject(action, **self.chance.choice(SPOILT_CALLS))

    def fault_spoil_any_calls(self):
        action = self.chance.choice(["", *ACTIONS])
        return self._inject(action, times=3, **self.chance.choice(SPOILT_CALLS))

    def fault_spoil_a_job(self):
        fate = self.chance.choice(("failed", "done with failure", "endless"))
        return self._inject(self.chance.choice(("AttachNics", "DetachNics")), job=fate)

    def fault_lag(self):
        self.cloud.account.lag_seconds = self.chance.choice((0, 3, 9, 30))
        return self.cloud.account.lag_seconds

    def fault_kill_the_controller(self):
        self.killer.arm(self.chance.randrange(16))

    def fault_change_the_key(self):
        self.cloud.gateway.keys.clear()
        self.sim.run(5)
        self.cloud.write_config(self.sim.config)

    def fault_take_an_address(self):
        address = f"192.0.2.{self.chance.randrange(50, 70)}"
        in_use = {nic.address for nic in self.cloud.nics()} | {nic.ip for nic in self.sim.nics()}
        if address not in in_use and len(self.sim.network.occupied) < 4:
            self.sim.network.occupied.add(address)
        return address

    def fault_meddle_in_the_console(self):
        if not (nics := self.sim.our_nics()):
            return None
        nic = self.chance.choice(nics)
        for pod in [each for each in self.sim.pods.values() if each.link == nic.id]:
            self.sim.stop(pod.name)
        meddle = self.chance.choice((self.cloud.detach_in_console, self.cloud.delete_in_console))
        meddle(nic.id)
        return meddle.__name__, nic.id

    def _inject(self, action, **fault):
        self.cloud.inject(action, **fault)
        return action, fault


def weather(simulate, monkeypatch, seed, turns=24):
    chance, names = random.Random(seed), random.Random(seed)
    # Names come from these, and the controller breaks ties by name.
    monkeypatch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=names.getrandbits(128)))
    monkeypatch.setattr(secrets, "token_hex", lambda size=32: names.randbytes(size).hex())
    odd = {k: v for each in chance.sample(Switches.alternatives(), 6) for k, v in each.items()}
    print(odd)
    sim = simulate(nodes=NODES, warm=seed % 2, pool=POOL, switches=Switches(**odd))
    theirs = sim.cloud.add_nic(CLOUD_ID, "theirs", "192.0.2.55", vm="i-a")
    storm = Storm(sim, Killer(monkeypatch), chance)
    storm.blow(turns)
    storm.calm_down()
    sim.assert_consistent()
    assert not any(theirs.id in each.parameters.values() for each in sim.cloud.gateway.requests)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 100))]
)
def test_the_clouds_nics_end_equal_to_the_cloudnics(simulate, monkeypatch, seed):
    weather(simulate, monkeypatch, seed)


@pytest.mark.full
def test_the_same_on_kubernetes(kube_store, simulate, monkeypatch):
    weather(simulate, monkeypatch, seed=1)
