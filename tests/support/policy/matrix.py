"""Policies on an API server, and whether packets between some ends do what the model says."""

import itertools

from tests.support.policy import model
from tests.support.policy.cases import NAMESPACES, PORTS
from tests.support.policy.probes import Probe
from tests.support.waiting import eventually


class Matrix:
    def __init__(self, api):
        self.api, self.ends, self.policies, self.namespaces = api, [], [], dict(NAMESPACES)
        self.protocols = ("TCP", "UDP")
        for name, labels in NAMESPACES.items():
            api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
            api.patch("Namespace", name, {"metadata": {"labels": {"tier": None, **labels}}})
            api.apply(
                {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
                name,
            )

    def addresses(self):
        return [ip for end in self.ends for ip in end.ips]

    def set_policies(self, *policies):
        def key(policy):
            return policy["kind"], policy["metadata"]["name"], policy["metadata"]["namespace"]

        for old in {*map(key, self.policies)} - {*map(key, policies)}:
            self.api.delete(*old)
        for policy in policies:
            if stored := self.api.get(*key(policy)):
                path = self.api.path(*key(policy))
                self.api.http.put(path, json=stored | {"spec": policy["spec"]}).raise_for_status()
            else:
                self.api.create(policy, policy["metadata"]["namespace"])
        self.policies = list(policies)

    def probes(self):
        """Every pair that has a path which hides neither end from a pod of podnic's."""
        for source, destination in itertools.product(self.ends, repeat=2):
            is_overlay = source.namespace and not source.is_podnics
            if not (source.is_podnics or destination.is_podnics):
                continue
            if is_overlay and source.node != destination.node:
                continue
            ways = (False, True) if source.is_podnics else (False,)
            for rest in itertools.product(range(len(source.ips)), self.protocols, PORTS, ways):
                yield Probe(source, destination, *rest)

    def expected(self, policies=None):
        policies = self.policies if policies is None else policies
        return {
            each for each in self.probes() if model.allows(policies, self.namespaces, *each[:5])
        }

    def await_matrix(self, prober, expected=None, timeout=30):
        expected = self.expected() if expected is None else expected

        def agrees():
            found = prober.answered(self.probes())
            wrong = sorted(
                f"{'open' if each in found else 'shut'}: {tuple(each)}" for each in found ^ expected
            )
            assert not wrong, f"{len(wrong)} differ under {self.policies}: {wrong[:20]}"
            return True

        eventually(agrees, timeout)
