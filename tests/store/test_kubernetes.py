"""What the Kubernetes store does beyond the contract that both backends keep."""

import queue

import pytest

from podnic.model.base import Metadata, Model, Resource
from podnic.model.kube.pod import Pod
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.vxnet import VxNet
from podnic.store import events
from podnic.store.events import Recorder
from podnic.store.informer import Informer
from podnic.store.kubernetes.store import KubernetesStore
from podnic.store.protocol import Conflict, EvictionRefused, Gone, Refused, Selector
from tests.support.kube import pod_document
from tests.support.objects import claim, pool, vxnet
from tests.support.waiting import eventually


class Uninstalled(Resource):
    KIND = "Uninstalled"
    PLURAL = "uninstalleds"


class UninstalledGroup(Uninstalled):
    API_VERSION = "nowhere.example/v1"


@pytest.mark.parametrize("kind", [Uninstalled, UninstalledGroup])
def test_a_missing_crd_is_never_an_absent_object(kube_store, kind):
    item = kind(metadata=Metadata(name="x", uid="u", resource_version="1"))
    calls = [lambda _: kube_store.get(kind, "x"), lambda _: kube_store.list(kind)]
    for call in (*calls, kube_store.create, kube_store.update, kube_store.delete):
        with pytest.raises(Refused, match="does not serve uninstalleds") as refusal:
            call(item)
        assert ("podnic crds" in str(refusal.value)) == (kind is Uninstalled)


def test_refusals_say_what_to_fix(kube_store):
    with pytest.raises(Refused, match=r"IPPool blue.*spec.gateway.*outside the subnet"):
        kube_store.create(pool(gateway="198.51.100.1"))
    with pytest.raises(Refused, match=r'"nowhere" not found; create it'):
        kube_store.create(claim(namespace="nowhere"))
    with pytest.raises(Refused, match=r"unknown field .*newer.*the CRDs are old"):
        kube_store.create(pool(newer=1))


class FussySpec(Model):
    mtu: int


class FussyVxNet(Resource):
    """Cannot read a VxNet without an MTU."""

    KIND = "VxNet"
    PLURAL = "vxnets"
    spec: FussySpec


def test_an_unreadable_object_stalls_no_other(kube_store):
    kube_store.create(vxnet("bad"))
    turning = kube_store.create(vxnet("turning", mtu=1500))
    assert [item.name for item in kube_store.list(FussyVxNet)] == ["turning"]
    with pytest.raises(Refused, match=r"VxNet bad cannot be read: spec\.mtu"):
        kube_store.get(FussyVxNet, "bad")
    mirror = Informer(kube_store, FussyVxNet)
    eventually(lambda: mirror.get("turning"))
    kube_store.create(vxnet("worse"))
    kube_store.update(turning.with_spec(mtu=None))
    kube_store.create(vxnet("good", mtu=1500))
    eventually(lambda: [item.name for item in mirror.items()] == ["good"])


def test_a_failing_watcher_still_gets_later_changes(kube_store):
    seen = queue.Queue()

    def fail(change):
        seen.put(change)
        raise RuntimeError("a bug")

    kube_store.watch(VxNet, fail)
    seen.get(timeout=30)
    assert kube_store.create(vxnet()) == seen.get(timeout=30).item


@pytest.mark.parametrize("text", ["a,b!=c", "../db", "a b", "db/status", "%2e", "..", "é\n", "x\\"])
def test_text_stays_text_in_urls_and_selectors(kube_store, text):
    kube_store.create(claim().with_metadata(labels={"app": "a"}))
    assert kube_store.get(NICClaim, text, "default") is None
    assert kube_store.get(NICClaim, "db", text) is None
    for where in ({"labels": {"app": text}}, {"fields": {"status.holder.node": text}}):
        assert kube_store.list(NICClaim, Selector(**where)) == []
    assert kube_store.list(NICClaim, Selector(namespace=text)) == []


def test_only_stale_ok_may_be_served_from_the_cache(apiserver, kube_store):
    mark = apiserver.audit.mark()
    kube_store.list(VxNet)
    kube_store.list(VxNet, stale_ok=True)

    def cached():
        requests = apiserver.audit.requests("admin", mark)
        return ["resourceVersion=0" in each.uri for each in requests if "limit=" in each.uri]

    eventually(lambda: cached() == [False, True])


def test_patch_names_the_uid_and_on_request_the_version(apiserver, kube_store):
    apiserver.api.create(pod_document("web"))
    first = kube_store.get(Pod, "web", "default")
    label = {"metadata": {"labels": {"a": "b"}}}
    assert kube_store.patch(first, label, same_version=True).metadata.labels == {"a": "b"}
    assert kube_store.patch(first, {"status": {"phase": "Running"}}).status.phase == "Running"
    with pytest.raises(Conflict):
        kube_store.patch(first, label, same_version=True)
    apiserver.api.delete("Pod", "web", gracePeriodSeconds=0)
    with pytest.raises(Gone):
        kube_store.patch(first, label)
    apiserver.api.create(pod_document("web"))
    with pytest.raises(Conflict):
        kube_store.patch(first, label)


def test_eviction_honours_budgets_and_the_uid(apiserver, kube_store):
    apiserver.api.create(pod_document("web", labels={"app": "web"}))
    apiserver.api.patch("Pod", "web/status", {"status": {"phase": "Running"}})
    web = kube_store.get(Pod, "web", "default")
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    kind = "PodDisruptionBudget"
    apiserver.api.create(
        {"apiVersion": "policy/v1", "kind": kind, "metadata": {"name": "web"}, "spec": budget}
    )
    with pytest.raises(EvictionRefused, match="disruption budget web"):
        kube_store.evict(web)
    apiserver.api.delete(kind, "web")
    with pytest.raises(Conflict):
        kube_store.evict(web.with_metadata(uid="another"))
    kube_store.evict(web, dry_run=True)
    assert not kube_store.get(Pod, "web", "default").deleting
    kube_store.evict(web)
    assert kube_store.get(Pod, "web", "default").deleting


@pytest.mark.parametrize("text", [None, "", "just text", "token: 'secret\n- x", "contexts: 3"])
def test_a_bad_kubeconfig_is_named(tmp_path, text):
    path = tmp_path / "config"
    if text is not None:
        path.write_text(text)
    with pytest.raises(Refused, match=str(path)) as refusal:
        KubernetesStore.connect(str(path))
    assert "secret" not in str(refusal.value).replace(str(path), "")


def test_repeated_events_share_one_object(apiserver, kube_store, monkeypatch):
    lan, db = kube_store.create(vxnet()), kube_store.create(claim())
    recorder = Recorder(kube_store, "podnic-daemon", "a")
    for _ in range(50):
        recorder.normal(lan, "Checked", "all is well")
    monkeypatch.setattr(events, "_REPEAT_SECONDS", 0)
    for _ in range(3):
        recorder.warning(db, "Waiting", "node b holds it")
    recorder.close()

    def counts():
        found = apiserver.api.items("Event", fields="source=podnic-daemon")
        return sorted(each["count"] for each in found if each["reason"] == "Waiting"), len(found)

    eventually(lambda: counts() == ([3], 2))
    assert "node b holds it" in apiserver.kubectl("describe", "nicclaim", "db").stdout
    assert "all is well" in apiserver.kubectl("describe", "vxnet", "lan").stdout


def test_events_that_cannot_be_written_are_only_logged(apiserver, sqlite_store, caplog):
    forbidden = KubernetesStore.connect(apiserver.user_kubeconfig("nobody"))
    for number, store in enumerate((forbidden, sqlite_store)):
        recorder = Recorder(store, "podnic-daemon")
        recorder.warning(claim(), "Waiting", f"try {number}")
        recorder.close()
        assert f"NICClaim default/db: Waiting: try {number}" in caplog.text
    forbidden.close()
