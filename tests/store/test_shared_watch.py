"""A process watches all Pods, and all Nodes, once."""

import threading
from contextlib import closing

from podnic.model.kube.pod import Pod
from podnic.store.informer import Informer
from tests.support import kube
from tests.support.waiting import eventually


def test_informers_of_all_pods_share_a_watch_that_ends_with_the_last(crds, kube_store):
    before = set(threading.enumerate())

    def watches():
        return sum(each.name == "watch-pods" for each in set(threading.enumerate()) - before)

    crds.api.create(kube.pod_document("early"))
    with closing(Informer(kube_store, Pod)) as first:
        eventually(lambda: first.get("early", "default"))
        with closing(Informer(kube_store, Pod)) as second:
            assert second.get("early", "default") is first.get("early", "default")
            assert watches() == 1
        crds.api.create(kube.pod_document("late"))
        eventually(lambda: first.get("late", "default"))
        assert second.get("late", "default") is None
    eventually(lambda: watches() == 0)
    with closing(Informer(kube_store, Pod)) as again:
        eventually(lambda: len(again.items()) == 2)
