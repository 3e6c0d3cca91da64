"""Starting and stopping duties as leadership comes and goes."""

import threading

from podnic.controller.election import LEASE_NAME, Election, Timing
from podnic.controller.leadership import Leadership
from podnic.model.errors import InvalidRequest
from podnic.model.kube.lease import Lease
from podnic.store.protocol import Unavailable
from tests.support import objects
from tests.support.waiting import eventually


class Job:
    def __init__(self, story, name, fault=None):
        self.story, self.name, self.fault = story, name, fault

    def start(self):
        if self.fault:
            raise self.fault
        self.story.append(f"start {self.name}")

    def stop(self):
        self.story.append(f"stop {self.name}")


def leadership(store, departments, **more):
    return Leadership(store, Election(store, "ns", "me", Timing(60)), departments, **more)


def holder(store):
    return store.get(Lease, LEASE_NAME, "ns").spec.holder_identity


def test_a_department_that_cannot_start_is_retried_and_stalls_no_other(sqlite_store):
    story = []
    departments = {
        "broken": lambda context: [Job(story, "broken", Unavailable("not yet"))],
        "sound": lambda context: [Job(story, "sound")],
    }
    running = leadership(sqlite_store, departments, prepare=lambda store: story.append("prepare"))
    running.start()
    eventually(lambda: story.count("stop broken") >= 2 and "start sound" in story)
    running.stop()
    assert (story[0], story.count("prepare"), story.count("start sound")) == ("prepare", 1, 1)
    assert (story[-1], holder(sqlite_store)) == ("stop sound", "")


def test_a_preparation_that_cannot_succeed_is_reported_and_nothing_starts(sqlite_store):
    story, failures = [], []

    def prepare(store):
        raise InvalidRequest("broken JSON")

    departments = {"any": lambda context: [Job(story, "any")]}
    running = leadership(sqlite_store, departments, prepare=prepare, on_failure=failures.append)
    running.start()
    eventually(lambda: failures)
    running.stop()
    assert ([str(each) for each in failures], story) == (["broken JSON"], [])


def test_the_lease_is_not_handed_over_while_a_write_is_in_flight(sqlite_store, monkeypatch):
    sent, answered = threading.Event(), threading.Event()

    def hanging(item, **_):
        sent.set()
        answered.wait(60)

    def department(context):
        threading.Thread(target=context.store.delete, args=(objects.vxnet(),)).start()
        return []

    monkeypatch.setattr(sqlite_store, "delete", hanging)
    running = leadership(sqlite_store, {"writer": department})
    running.start()
    assert sent.wait(30)
    running.stop()
    answered.set()
    assert holder(sqlite_store) == "me"
