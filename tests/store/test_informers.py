"""Informers that are packed, filled by pages, and lent to one term after another."""

from contextlib import closing

from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import NICClaim
from podnic.store.informers import Informers, Loan
from podnic.store.kubernetes import listing
from podnic.store.protocol import Selector
from tests.support import kube, objects
from tests.support.waiting import eventually

RICH = {
    "containers": [{"name": "c", "image": "i", "resources": {"requests": {"cpu": "250m"}}}],
    "volumes": [{"name": "v", "nfs": {"server": "s", "path": "/"}}],
}


def by_app(pod):
    return [pod.metadata.labels["app"]]


def test_packed_objects_and_their_indexes_follow_the_store(crds, kube_store, monkeypatch):
    monkeypatch.setattr(listing, "LARGE_PAGE_SIZE", 2)
    for name, app in zip("abcde", "xxxyz", strict=True):
        crds.api.create(kube.pod_document(name, spec=RICH, labels={"app": app}))
    with closing(Informers(kube_store)) as informers:
        pods = informers(Pod)
        index = pods.index(by_app)
        assert pods.synced.wait(30)
        assert (pods.is_packed, pods.items()) == (True, kube_store.list(Pod))
        assert pods.index(by_app) is index

        crds.api.patch("Pod", "a", {"metadata": {"labels": {"app": "y"}}})
        crds.api.delete("Pod", "e", gracePeriodSeconds=0)
        eventually(lambda: sorted(index.terms()) == ["x", "y"])
        assert [sorted(pod.name for pod in index[app]) for app in "xyz"] == [[*"bc"], [*"ad"], []]


def test_a_loan_reports_what_is_there_and_nothing_once_it_is_given_back(crds, kube_store):
    crds.api.create(kube.pod_document("early"))
    with closing(Informers(kube_store)) as informers:
        assert informers(Pod).synced.wait(30)
        first, second = [], []
        loan = Loan(informers(Pod))
        loan.listen(lambda old, new: first.append(new.name))
        eventually(lambda: first)
        loan.give_back()
        crds.api.create(kube.pod_document("late"))
        Loan(informers(Pod)).listen(lambda old, new: second.append(new.name))
        eventually(lambda: set(second) == {"early", "late"})
    assert first == ["early"]


def test_a_cached_list_shows_the_clients_own_writes(kube_store):
    for number in range(20):
        made = kube_store.create(objects.claim(f"c{number}").with_metadata(labels={"a": "b"}))
        assert made in kube_store.list(NICClaim, Selector(labels={"a": "b"}), stale_ok=True)
