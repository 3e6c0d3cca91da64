"""The command line, as somebody uses it who knows kubectl."""

import json
import re
import shlex
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from podnic.cli.main import run
from podnic.cli.views.table import Table
from podnic.controller import fencing
from podnic.model.base import Metadata, now
from podnic.model.hints import pasteable
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.nic_node import NICNode
from podnic.model.objects.pool import IPPool
from podnic.store.events import Recorder
from tests.support import kube
from tests.support.commands import hold, manifest
from tests.support.objects import claim, pool, vxnet
from tests.support.waiting import eventually

TENANT = "--as tenant"
_EDIT = {
    "": ["pods", "events", "resourcequotas"],
    "podnic.io": ["nicclaims"],
}


@pytest.fixture
def api(podnic, kube_store, crds):
    """With a claim db, and a user who may read what the role `edit` may in its namespace."""
    podnic.apply(vxnet(), pool(default=True), claim(ips=["192.0.2.7"]))
    group = "rbac.authorization.k8s.io"
    head = {"apiVersion": f"{group}/v1", "metadata": {"name": "tenant"}}
    rules = [{"apiGroups": [g], "resources": r, "verbs": ["get", "list"]} for g, r in _EDIT.items()]
    crds.api.apply(head | {"kind": "Role", "rules": rules})
    subjects = [{"kind": "User", "name": "tenant"}, {"kind": "Group", "name": "tenants"}]
    role = {"apiGroup": group, "kind": "Role", "name": "tenant"}
    crds.api.apply(head | {"kind": "RoleBinding", "roleRef": role, "subjects": subjects})
    eventually(lambda: podnic(f"get claims {TENANT}").status == 0)
    return crds.api


def kubeconfig(crds, path, name="other", namespace=None, **user):
    config = yaml.safe_load(Path(crds.kubeconfig).read_text())
    config["users"] = [{"name": name, "user": config["users"][0]["user"] | user}]
    context = {"cluster": config["clusters"][0]["name"], "user": name, "namespace": namespace}
    config |= {"contexts": [{"name": name, "context": context}], "current-context": name}
    path.write_text(yaml.safe_dump(config))
    return path


@pytest.mark.parametrize(
    "user", [{"as": "tenant"}, {"as": "zoë", "as-groups": ["a", "tenants"], "as-uid": "1"}]
)
def test_the_kubeconfigs_user_acts_as_whom_it_says(podnic, api, crds, tmp_path, monkeypatch, user):
    monkeypatch.setenv(
        "KUBECONFIG", f"{kubeconfig(crds, tmp_path / 'c', **user)}:{crds.kubeconfig}"
    )

    assert "db" in podnic.ok("get claims")
    assert f'User "{user["as"]}" cannot' in podnic.refuses("delete pool blue")


def test_kubectls_flags_choose_the_cluster_and_the_user(podnic, api, crds, tmp_path, monkeypatch):
    other = kubeconfig(crds, tmp_path / "c", **{"as": "tenant"})
    monkeypatch.setenv("KUBECONFIG", f"{crds.kubeconfig}:{other}")
    monkeypatch.delenv("PODNIC_STORE")

    assert "blue" in podnic.ok(f"get pools --kubeconfig {crds.kubeconfig}")
    for line in (
        "get pools --context other",
        "--context other get pools",
        f"get pools --kubeconfig={other}",
        "get pools --as tenant --store kubernetes",
    ):
        assert 'User "tenant" cannot' in podnic.refuses(line)
    assert "db" in podnic.ok("get claims --as nobody --as-group a --as-group tenants")
    assert "no context 'othr'" in podnic.refuses("get pools --context othr")
    assert "need a user" in podnic.refuses("get pools --as-group tenants")
    assert "--store kubernetes" in podnic.refuses(f"get pools --as a --store sqlite:{tmp_path}/s")


def test_the_plugin_takes_the_contexts_namespace(podnic, api, crds, tmp_path, capsys):
    podnic.apply(claim("theirs", "kube-public"))
    flag = f"--kubeconfig={kubeconfig(crds, tmp_path / 'c', namespace='kube-public')}"

    def listed(program, *words):
        assert run(["get", "claims", "-o", "name", *words, flag], program) == 0
        return capsys.readouterr().out.split()

    assert listed("kubectl podnic") == ["claim/kube-public/theirs"]
    assert listed("kubectl podnic", "-n", "default") == listed("podnic") == ["claim/default/db"]


def test_a_forced_release_names_the_cluster(podnic, api, crds, kube_store, tmp_path):
    hold(kube_store)

    printed = podnic.ok(
        f"release db --force --kubeconfig {kubeconfig(crds, tmp_path / 'c', 'prod')}"
    )

    assert printed.startswith(f"in the cluster at https://127.0.0.1:{crds.port} (context prod)")


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("app=db", "a"),
        ("app != db", "b c"),
        ("app in (db, web),tier", "a"),
        ("!app", "c"),
        ("app notin (db),app", "b"),
    ],
)
def test_a_selector_picks_what_to_get_and_to_delete(podnic, selector, names):
    labels = {"a": {"app": "db", "tier": "1"}, "b": {"app": "web"}, "c": {}}
    podnic.apply(*(claim(name).with_metadata(labels=labels[name]) for name in labels))

    chosen = podnic.ok(["get", "claims", "-o", "name", "-l", selector]).split()
    podnic.ok(["delete", "claims", "-l", selector])

    assert chosen == [f"claim/default/{name}" for name in names.split()]
    assert len(podnic.ok("get claims -o name").split()) == 3 - len(chosen)
    for wrong in ("app=(", " "):
        podnic.refuses(["delete", "claims", "-l", wrong])


def test_a_command_in_a_message_works_when_pasted(podnic, api, kube_store, monkeypatch):
    held = hold(kube_store)
    monkeypatch.delenv("PODNIC_STORE")
    events = Recorder(kube_store, "test")
    events.warning(held, "Test", "run `podnic release db -n default --force`")
    events.close()
    (event,) = api.items("Event", fields=f"involvedObject.uid={held.uid}")

    for text in (event["message"], podnic.ok("explain db --store kubernetes")):
        podnic.ok(shlex.split(re.findall("`podnic ([^`]*)`", text)[0]))

    assert kube_store.list(NICClaim) == []


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("get claims ", ["db"]),
        ("get claims -n kube-public ", ["theirs"]),
        ("delete pool b", ["blue"]),
        ("release d", ["db"]),
        ("explain ", ["db"]),
        ("transfer x", []),
        ("get claims --store sqlite:/nowhere/store.db ", []),
    ],
)
def test_names_complete(podnic, monkeypatch, capsys, typed, offered):
    podnic.apply(vxnet(), pool(), claim(), claim("theirs", "kube-public"))
    monkeypatch.setenv("_PODNIC_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"podnic {typed}")
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ") + 1))

    with pytest.raises(SystemExit):
        run([])

    assert capsys.readouterr().out.split() == offered


def test_every_row_of_a_watch_is_under_its_header(capsys):
    table = Table(grows=True)
    for name, phase in (("a", "Pending"), ("db-0.podnic.eth0", "Held"), ("x" * 70, "Terminating")):
        table.print([{"NAME": name, "PHASE": phase, "AGE": "1s"}])

    lines = capsys.readouterr().out.splitlines()
    starts = [[word.start() for word in re.finditer(r"\S+", line)] for line in lines]
    assert [line.split()[0] == "NAME" for line in lines] == [True, False, False, True, False]
    assert starts[0] == starts[1] == starts[2] != starts[3] == starts[4]


def test_kubectl_prints_bare_addresses(podnic, api, crds):
    podnic.apply(
        pool("six", subnet="2001:db8::/64"), claim("both", ips=["192.0.2.8", "2001:db8::8"])
    )

    rows = [row.split() for row in crds.kubectl("get", "nicclaims").stdout.splitlines()]

    assert rows[1][:3] == ["both", "192.0.2.8/24", "2001:db8::8/64"]
    assert rows[2][:2] == ["db", "192.0.2.7/24"]


def create_pod(api, name="web", node="a", owner=None, **wishes):
    annotations = {f"podnic.io/{key}": value for key, value in wishes.items()}
    owners = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "1"}]
    metadata = {"labels": {"pod-template-hash": "1"}, "annotations": annotations}
    metadata["ownerReferences"] = [owners[0] | {"controller": True}] if owner else []
    return api.create(kube.pod_document(name, node=node, **metadata))["metadata"]["uid"]


def set_status(api, kind, name, status):
    headers = {"Content-Type": "application/merge-patch+json"}
    path = f"{api.path(kind, name, 'default')}/status"
    api.http.patch(path, json={"status": status}, headers=headers).raise_for_status()


def test_a_tenant_is_told_all_that_it_may_read(podnic, api, kube_store):
    hold(kube_store, pod_uid=create_pod(api, claim="db"))
    create_pod(api, "waits", **{"existing-claim": "vip"})
    podnic.apply(claim("secret", "kube-public", ips=["192.0.2.9"]))

    for subject in ("web", "db", "192.0.2.7"):
        sections = json.loads(podnic.ok(f"explain {subject} -o json {TENANT}"))["items"]
        assert sections[-1]["title"] == "Claim default/db: Held"
        assert "pod web on node a" in str(sections[-1]["facts"])
    assert "claim default/vip does not exist" in podnic.ok(f"explain waits {TENANT}")
    assert "may not look further" in podnic.refuses(f"explain 192.0.2.9 {TENANT}")
    assert "kube-public" not in podnic.refuses(f"explain secret {TENANT}")


@pytest.mark.parametrize("who", ["", TENANT], ids=["admin", "tenant"])
def test_explain_gives_the_true_reason(podnic, api, kube_store, who):
    def explained(name):
        return podnic.ok(f"explain pod/{name} {who}")

    held = hold(kube_store, pod="old", pod_uid=create_pod(api, "old", owner=True), term=0)
    create_pod(api, "new", node="", owner=True, ip="192.0.2.7")
    assert "maxSurge: 0" in explained("new")

    node = kube_store.create(NICNode(metadata=Metadata(name="a")))
    silent = node.with_status(heartbeat=now() - timedelta(minutes=5), lease_seconds=15)
    kube_store.update_status(silent)
    create_pod(api, "plain")
    if not who:
        assert "daemon on node a has not reported for 5m" in explained("plain")
        assert "the lease has lapsed" in explained("old")

    set_status(api, "Pod", "old", {"phase": "Running", "podIPs": [{"ip": "192.0.2.7"}]})
    fencing.end_hold(kube_store, held, "LeaseExpired")
    assert "ended when the node's lease ran out" in explained("old")

    counts = {"count/nicclaims.podnic.io": "1"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
    api.create(quota | {"spec": {"hard": counts}})
    try:
        set_status(api, "ResourceQuota", "few", {"hard": counts, "used": counts})
        assert "the quota few allows 1 of count/nicclaims.podnic.io" in explained("plain")
    finally:
        api.delete("ResourceQuota", "few")


def test_a_typed_flag_counts_before_a_variable_which_chooses_no_store(
    podnic, api, tmp_path, monkeypatch
):
    local = f"sqlite:{tmp_path}/s"
    monkeypatch.setenv("PODNIC_AS", "somebody")
    assert 'User "somebody"' in podnic.refuses("get pools")
    assert 'User "tenant"' in podnic.refuses("--as tenant get pools")
    assert "blue" not in podnic.ok(f"get pools --store {local}")

    monkeypatch.setenv("PODNIC_STORE", local)
    assert "blue" not in podnic.ok("get pools")
    assert "need --store kubernetes" in podnic.refuses(f"get pools --as a --store {local}")


def test_a_hint_from_the_cluster_leads_to_the_cluster_that_was_asked():
    written = pasteable("run `podnic get pools`", "kubernetes")

    assert pasteable(written, "kubernetes?context=a").endswith("--store 'kubernetes?context=a'`")


def test_who_may_not_read_reservations_exports_nothing_and_takes_none(podnic, api, kube_store):
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "old-admin"}}
    kinds = ["ippools", "vxnets", "nicclaims", "nicclaims/status", "allocations", "nicnodes"]
    rule = {"apiGroups": ["podnic.io", ""], "resources": [*kinds, "namespaces"], "verbs": ["*"]}
    api.apply(head | {"kind": "ClusterRole", "rules": [rule]})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "old-admin"}
    subjects = [{"kind": "User", "name": "old"}]
    api.apply(head | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": subjects})
    eventually(lambda: podnic("get pools --as old").status == 0)
    kube_store.update_status(kube_store.get(IPPool, "blue").with_status(reserved=1))

    assert "ipreservations" in podnic.refuses("export --as old")
    new = manifest(claim("new", pools=["blue"]))
    assert "may not be listed" in podnic.refuses("apply -f - --as old", new)
    assert not kube_store.get(NICClaim, "new", "default").ips
