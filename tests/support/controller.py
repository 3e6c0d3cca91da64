"""Running the controller, in this process or as its own, and arranging what it should find."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from podnic.controller.context import Context
from podnic.controller.reconcilers.registry import core_reconcilers
from podnic.controller.view import View
from podnic.ipam.claiming import claims
from podnic.ipam.claiming.user_claims import bind_ahead
from podnic.lab.node import PODNIC
from podnic.model.base import FINALIZER, find_condition, now
from podnic.model.lifecycle import carrying, holds
from podnic.model.lifecycle.holds import Hold
from podnic.model.objects.allocation import Allocation
from podnic.model.objects.claim import ON_DEMAND_LABEL, Holder
from podnic.model.objects.nic_node import NICNode
from podnic.store.events import Event
from podnic.store.protocol import Conflict
from tests.support import objects
from tests.support.waiting import eventually


@contextmanager
def leading(store):
    """The core duties, at work in the background."""
    with ExitStack() as stack:
        context = Context(store)
        stack.callback(context.close)
        for duty in core_reconcilers(context):
            duty.start()
            stack.callback(duty.stop)
        yield


@contextmanager
def by_hand(kind, store):
    """One duty without workers: what `reconcile` did not do has certainly not been done."""
    context = Context(store)
    duty = kind(context, View(context))
    duty.listen()
    try:
        yield duty
    finally:
        duty.stop()
        context.close()


def reconcile(duty, item):
    """Once the duty's view shows the object as it is now."""
    mirror = duty.context.informer(type(item))
    eventually(lambda: mirror.get(item.name, item.namespace) == fresh(duty.store, item))
    return duty.reconcile(item.key)


def fresh(store, item):
    return store.get(type(item), item.name, item.namespace)


def edit(store, item, change):
    """Apply `change` to the latest version, though the controller writes too."""
    for _ in range(1000):
        current = fresh(store, item)
        changed = change(current)
        write = store.update if changed.status == current.status else store.update_status
        try:
            return write(changed)
        except Conflict:
            continue
    raise AssertionError(f"{item.KIND} {item.key} keeps changing")


def network(store, **pool_spec):
    store.create(objects.vxnet())
    return store.create(objects.pool(**pool_spec))


def on_demand(name="db", annotations=None, **spec):
    """A claim as a daemon makes it."""
    return objects.claim(name, **{"pools": ["blue"], **spec}).with_metadata(
        labels={ON_DEMAND_LABEL: "true"}, finalizers=(FINALIZER,), annotations=annotations or {}
    )


def bound(store, name="db", **spec):
    """As the controller leaves it, so that a test can tell any later change."""
    claim = bind_ahead(store, store.create(on_demand(name, **spec)))
    if claim.retained and store.has_cluster:
        return edit(store, claim, lambda each: carrying.noted(each, carrying.Bound.of(each)))
    return claim


def hold(store, claim, node="a", pod="web", **more):
    holder = Holder(node=node, pod=pod, container_id=f"{pod}-sandbox", since=now(), **more)
    return edit(store, claim, lambda current: holds.take(current, holder))


def release(store, claim):
    claims.release(store, claim.key, Hold.on(fresh(store, claim)))
    return fresh(store, claim)


def idle(store, name="db", **spec):
    return release(store, hold(store, bound(store, name, **spec)))


def nic_node(store, name, **status):
    created = store.create(NICNode.model_validate({"metadata": {"name": name}}))
    return store.update_status(created.with_status(**status)) if status else created


def allocated(store):
    return sorted(each.spec.address for each in store.list(Allocation))


def ready(store, item):
    """The Ready condition's status and reason."""
    condition = find_condition(fresh(store, item).status.conditions, "Ready")
    return condition and (condition.status, condition.reason)


def events(store, reason):
    return [event for event in store.list(Event) if event.reason == reason]


def scrape(address):
    """Each sample's value, by its name and its label values."""
    text = httpx.get(f"http://{address}/metrics", trust_env=False, timeout=60).text
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


class ControllerProcess:
    def __init__(self, log, *flags, **environment):
        self._log = log
        command = [*PODNIC, "controller", "--metrics-address", "127.0.0.1:0"]
        with log.open("w") as stderr:
            self.process = subprocess.Popen(
                [*command, *flags], stderr=stderr, env={**os.environ, **environment}
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        text = self._log.read_text()
        assert "Traceback" not in text, text
        return text

    @property
    def messages(self):
        return [json.loads(line)["msg"] for line in self.output.split("\n")[:-1]]

    @property
    def address(self):
        def serving():
            return [each for each in self.messages if each.startswith("serving metrics")]

        return eventually(serving, timeout=120)[0].rpartition(" ")[2]

    def leads(self):
        return scrape(self.address).get(("podnic_controller_leader",)) == 1

    def status_of(self, path):
        return httpx.get(f"http://{self.address}{path}", trust_env=False, timeout=60).status_code

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)
