"""Whether `podnic move` believes that a pod would come back."""

import pytest

from podnic.model.errors import InvalidRequest
from podnic.model.kube.pod import Pod
from podnic.scheduler.move.owners import template_of
from podnic.store.protocol import Refused


def owned_by_stateful_set(api_version):
    owner = {"apiVersion": api_version, "kind": "StatefulSet", "name": "db", "controller": True}
    metadata = {"name": "db-0", "namespace": "default", "ownerReferences": [owner]}
    return Pod.model_validate({"metadata": metadata})


def test_a_stateful_set_that_is_gone_re_creates_nothing(sqlite_store):
    with pytest.raises(InvalidRequest, match="StatefulSet db is gone"):
        template_of(sqlite_store, owned_by_stateful_set("apps/v1"))


def test_an_operator_s_kind_of_the_same_name_is_taken_at_its_word(sqlite_store):
    assert template_of(sqlite_store, owned_by_stateful_set("apps.example.com/v1")) is None


def test_an_operator_s_pod_takes_no_right_to_read_stateful_sets():
    class Forbidding:
        def get(self, *_):
            raise Refused("forbidden")

    assert template_of(Forbidding(), owned_by_stateful_set("apps.example.com/v1")) is None
