"""`podnic` runs commands on the stores that the test asks for, and by default on SQLite."""

import os

import pytest

from tests.support.commands import Podnic


@pytest.fixture
def podnic(request, capsys, monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("PODNIC_", "KUBERNETES_", "NO_COLOR")):
            monkeypatch.delenv(name)
    asked = [
        name for name in ("store", "sqlite_store", "kube_store") if name in request.fixturenames
    ]
    stores = [request.getfixturevalue(name) for name in asked or ["sqlite_store"]]
    monkeypatch.setenv("PODNIC_STORE", stores[0].url)
    in_cluster = any(store.has_cluster for store in stores)
    kubeconfig = request.getfixturevalue("crds").kubeconfig if in_cluster else tmp_path / "none"
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    return Podnic(capsys, monkeypatch)
