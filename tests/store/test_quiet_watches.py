"""The API server promises no bookmarks, and sends none for a kind that has not changed."""

from contextlib import closing

from podnic.model.objects.cloud_nic import CloudNIC
from podnic.store.informer import Informer
from podnic.store.kubernetes.store import KubernetesStore
from podnic.store.kubernetes.transport import Timeouts
from tests.support.waiting import eventually


def test_a_watch_that_hears_nothing_does_not_list_again(apiserver, kube_store):
    kubeconfig = apiserver.user_kubeconfig("listener", "system:masters")
    with closing(KubernetesStore.connect(kubeconfig, Timeouts(silence=6.0))) as store:
        assert Informer(store, CloudNIC).synced.wait(60)

        def verbs():
            requests = apiserver.audit.requests("listener")
            return [each.verb for each in requests if each.code == 200]

        eventually(lambda: verbs()[-2:] == ["watch", "watch"], timeout=60, interval=0.2)
