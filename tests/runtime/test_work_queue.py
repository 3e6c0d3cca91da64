import threading
from contextlib import contextmanager

from podnic.runtime.work_queue import WorkQueue
from tests.support.waiting import eventually


@contextmanager
def started(queue):
    queue.start()
    yield queue
    queue.stop()


def test_a_burst_runs_once_and_the_earliest_request_wins():
    done = []
    queue = WorkQueue("test", done.append, workers=1)
    for delay in (3600, 0, 0, 3600):
        queue.add("burst", delay)
    queue.add("later", 3600)
    queue.add("last", 0.05)
    with started(queue):
        eventually(lambda: "last" in done)
    assert done == ["burst", "last"]


def test_a_key_added_while_it_runs_runs_again_afterwards_and_blocks_no_other():
    story, proceed = [], threading.Event()

    def work(key):
        story.append(key)
        if key == "slow":
            proceed.wait(30)

    with started(WorkQueue("test", work, workers=3)) as queue:
        queue.add("slow")
        eventually(lambda: story)
        queue.add("slow")
        queue.add("other")
        eventually(lambda: "other" in story)
        assert story == ["slow", "other"]
        proceed.set()
        eventually(lambda: story == ["slow", "other", "slow"])


def test_a_failing_key_is_retried_and_counted_until_it_succeeds():
    mended = threading.Event()

    def work(key):
        if not mended.is_set():
            raise RuntimeError("a bug")

    with started(WorkQueue("test", work)) as queue:
        queue.add("key")
        eventually(lambda: queue.failing == 1)
        mended.set()
        eventually(lambda: queue.failing == 0)


def test_work_may_ask_to_run_again_however_far_ahead():
    delays = [1e18, 0.01, 0.0]
    done = []

    def work(key):
        done.append(key)
        return delays.pop() if key == "again" else None

    with started(WorkQueue("test", work, workers=1)) as queue:
        queue.add("again")
        eventually(lambda: len(done) == 3)
        queue.add("alive", 0.05)
        eventually(lambda: done == ["again"] * 3 + ["alive"])
