"""A server that is starting forbids everything, so its 403 counts only once it is ready."""

from contextlib import closing

import pytest

from podnic.model.objects.vxnet import VxNet
from podnic.store.kubernetes.store import KubernetesStore
from podnic.store.protocol import Refused, Unavailable
from tests.support.waiting import eventually


def test_a_refusal_by_a_server_that_is_not_ready_is_an_outage(crds):
    with closing(KubernetesStore.connect(crds.user_kubeconfig("nobody"))) as store:
        crds.etcd.pause()
        try:
            eventually(lambda: not crds.api.ready(), timeout=60)
            with pytest.raises(Unavailable, match=r"not ready.*cannot list"):
                store.list(VxNet)
        finally:
            crds.etcd.resume()
            crds.start()
        with pytest.raises(Refused, match="cannot list"):
            store.list(VxNet)
