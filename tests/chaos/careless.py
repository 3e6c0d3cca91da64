"""A careless operator's means, and the pods that show what a mistake has done.

The StatefulSets move too fast to be hit for certain. So two bystanders stay on one node, and
rivals on another ask for addresses that are in use. No rival may start.
"""

import contextlib
import itertools
import time
from functools import partial
from subprocess import SubprocessError

import httpx

from podnic.lab.cluster.programs import LabError
from tests.chaos.workloads import SLEEP
from tests.support.cluster.lab import identity_in
from tests.support.cluster.tenants import Tenant, address_of, lab_pool, pod, soon, uid_of

HOME, AWAY = "n1", "n2"
BYSTANDERS = {"plain": {}, "kept": {"claim": "kept"}}
POOL_SIZE = 4
VERDICT_SECONDS = 30
"""A rival's node may be cut off, and then it never asks."""
FAILURES = (httpx.TransportError, LabError, SubprocessError)


def insist(action):
    """Repeat an action until no outage or race is in its way."""

    def done():
        try:
            return [action()]
        except FAILURES as error:
            raise AssertionError(str(error)) from error

    return soon(done)[0]


def copy_of(item, **metadata):
    """As an operator would save it."""
    keys = ("name", "namespace", "labels", "annotations")
    kept = {key: value for key, value in item["metadata"].items() if key in keys}
    return {key: item[key] for key in ("apiVersion", "kind", "spec")} | {
        "metadata": kept | metadata
    }


class Operator:
    def __init__(self, lab, load, random):
        self.lab, self.api, self.load, self.random = lab, lab.api, load, random
        self.tenant = Tenant(lab.cluster)
        self.pool = lab.pool(size=POOL_SIZE)
        self.addresses = [self.pool.address(n + 1) for n in range(POOL_SIZE)]
        self.bystanders = {}
        self.refused = 0
        """How many rivals got an error that names the address."""
        self.harm = []
        self._numbers = itertools.count()

    def name(self, prefix):
        return f"{prefix}-{next(self._numbers)}"

    def items(self, kind, **selectors):
        return insist(lambda: self.api.items(kind, **selectors))

    def get(self, kind, name, namespace=""):
        return insist(lambda: self.api.get(kind, name, namespace))

    def attempt(self, verb, item, *arguments, **options):
        """Delete or patch an object. The API server is free to refuse."""
        kind, name, namespace = _address(item)

        def once():
            try:
                call = getattr(self.api, verb)
                call(kind, name, *arguments, namespace=namespace, **options)
            except LabError as error:
                if getattr(error, "status", 500) >= 500:
                    raise

        insist(once)

    def delete_by_force(self, item):
        """What everybody does about a delete that hangs."""
        self.attempt("delete", item)
        self.attempt("patch", item, {"metadata": {"finalizers": None}})

    def restore(self, item):
        """Create it again from a saved copy, unless something has done so."""
        kind, name, namespace = _address(item)

        def restored():
            current = self.api.get(kind, name, namespace) or self.api.create(copy_of(item))
            if "deletionTimestamp" in current["metadata"]:
                self.delete_by_force(current)
                raise LabError(f"{kind} {name} is still being deleted")

        insist(restored)

    @contextlib.contextmanager
    def edited(self, item, spec):
        """An edit of the spec, which is then taken back."""
        self.attempt("patch", item, {"spec": spec})
        yield
        self.attempt("patch", item, {"spec": {key: item["spec"].get(key) for key in spec}})

    # Bystanders

    def seat_bystanders(self):
        for name in BYSTANDERS.keys() - self.bystanders.keys():
            wishes = {"pool": self.pool.name, **BYSTANDERS[name]}
            insist(partial(self.tenant.apply, _pod(name, wishes, HOME)))
        for name in BYSTANDERS:
            self.bystanders[name] = insist(lambda name=name: self.tenant.ready(name))

    def check_bystanders(self, mistake):
        for name, each in list(self.bystanders.items()):
            if not self._has(each):
                self.harm.append(f"{mistake}: running pod {name} lost {address_of(each)}")
                self.end_pods([self.bystanders.pop(name)])
        self.seat_bystanders()

    def _has(self, bystander):
        """Whether it still has its address."""
        sandbox, addresses = self.lab.cluster.nodes[HOME].sandbox_of(uid_of(bystander)), ()
        with contextlib.suppress(LabError):
            addresses = identity_in(sandbox).addresses if sandbox else ()
        return address_of(bystander) in addresses

    def end_pods(self, pods):
        """Delete them, and wait until their sandboxes are gone."""
        for each in pods:
            uid = {"uid": uid_of(each)}
            self.attempt("delete", {"kind": "Pod", **each}, preconditions=uid)
        for each in pods:
            node = self.lab.cluster.nodes[each["spec"]["nodeName"]]
            soon(lambda node=node, each=each: not node.sandbox_of(uid_of(each)))
            soon(lambda each=each: not self._still_exists(each))

    def leave(self):
        self.end_pods(list(self.bystanders.values()))
        self.tenant.delete("NICClaim", "kept")

    # Rivals

    @property
    def in_use(self):
        """An address of a running pod, and one that a moving pod retains."""
        return [
            address_of(self.bystanders["plain"]),
            self.load.identities["macvlan-0"].addresses[0],
        ]

    def challenge(self, addresses, vxnet="macvlan"):
        """Ask for each address through a new pool that overlaps its own."""
        pool = lab_pool(self.name("overlap"), 0, vxnet)
        pool["spec"]["ranges"] = [{"startIP": each, "endIP": each} for each in addresses]
        insist(lambda: self.api.apply(pool))
        rivals = {}
        for address in addresses:
            wishes = {"pool": pool["metadata"]["name"], "ip": address}
            made = _pod(self.name("rival"), wishes, AWAY)
            rivals[address] = insist(lambda made=made: self.api.apply(made, self.tenant.name))
        for address, rival in rivals.items():
            with contextlib.suppress(AssertionError):
                soon(lambda a=address, r=rival: self._has_verdict(r, a, vxnet), VERDICT_SECONDS)
        self.end_pods(list(rivals.values()))
        insist(lambda: self.api.delete("IPPool", pool["metadata"]["name"]))

    def _has_verdict(self, rival, address, vxnet):
        name = rival["metadata"]["name"]
        if self.lab.cluster.nodes[AWAY].sandbox_of(uid_of(rival)):
            # A partition's end may have let a node hear of a forced release, and silence its pods.
            gone = {address_of(each) for each in self.bystanders.values() if not self._has(each)}
            self.harm += [f"{name} was given {address} on VxNet {vxnet}"] * (address not in gone)
            time.sleep(1)  # for the observer of the wire
            return True
        warnings = insist(lambda: self.tenant.events(name))
        self.refused += any(address in each for each in warnings)
        return warnings

    def _still_exists(self, each):
        current = self.get("Pod", each["metadata"]["name"], each["metadata"]["namespace"])
        return current and uid_of(current) == uid_of(each)


def _pod(name, wishes, node):
    return pod(name, wishes, container=SLEEP, terminationGracePeriodSeconds=1, nodeName=node)


def _address(item):
    return item["kind"], item["metadata"]["name"], item["metadata"].get("namespace", "")
