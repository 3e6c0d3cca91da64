"""What only the embedded store has: a file, other processes, and a disk that can fail."""

import contextlib
import os
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from podnic.model.errors import InvalidRequest, IOFailure
from podnic.model.objects.pool import IPPool
from podnic.store.informer import Informer
from podnic.store.protocol import Changed, Conflict, Refused, Selector, Snapshot, Unavailable
from podnic.store.sqlite import notifications, rows, schema
from podnic.store.sqlite.store import SQLiteStore
from podnic.store.urls import open_store
from tests.support.objects import pool
from tests.support.waiting import eventually

PRELUDE = """
import sys
from podnic.model.pool import IPPool
from podnic.store.protocol import *
from podnic.store.sqlite import SQLiteStore
from tests.support.objects import pool
path = sys.argv[1]
"""


@pytest.fixture
def path(tmp_path):
    """Where `sqlite_store` is."""
    return tmp_path / "store.db"


@pytest.fixture
def python(pytestconfig):
    """Starts a script in another process, which ends with the test."""
    with contextlib.ExitStack() as stack:

        def start(script, path, wrapper=()):
            command = [*wrapper, sys.executable, "-c", PRELUDE + script, path]
            process = subprocess.Popen(
                command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, text=True
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_a_row_that_a_restored_backup_has_renumbered_is_not_overwritten(tmp_path):
    path = tmp_path / "store.db"
    with contextlib.closing(SQLiteStore(path)) as store:
        item = store.create(pool())
        sql(path, "UPDATE objects SET body = json_set(body, '$.metadata.uid', 'another')")
        with pytest.raises(Conflict):
            store.update(item.with_spec(paused=True))
        assert not store.get(IPPool, item.name).spec.paused


def test_files_and_directory_are_made_for_the_owner_alone(tmp_path):
    path = tmp_path / "new" / "it's a ?store#.db"
    with contextlib.closing(open_store(f"sqlite:{path}")) as store:
        store.create(pool())
        modes = {each.name: each.stat().st_mode & 0o777 for each in path.parent.iterdir()}
    assert modes == {path.name + suffix: 0o600 for suffix in ("", "-wal", "-shm")}
    assert path.parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("url", ["", "etcd", "sqlite", "sqlite:", "/a.db", "sqlite::memory:"])
def test_a_wrong_url_names_the_right_ones(url):
    with pytest.raises(InvalidRequest, match="use kubernetes or sqlite:PATH"):
        open_store(url)


def test_processes_that_start_together_share_one_store(path, python):
    script = """
store = SQLiteStore(path, timeout=60)
for number in range(150):
    try:
        print(store.create(pool(f"p{number}"), durable=False).name)
    except AlreadyExists:
        pass
"""
    processes = [python(script, path) for _ in range(3)]
    won = [name for process in processes for name in process.communicate(timeout=120)[0].split()]
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert sorted(won) == sorted(f"p{number}" for number in range(150))


def test_a_killed_writer_loses_nothing_that_it_reported(path, python):
    script = """
store = SQLiteStore(path)
for number in range(100000):
    print(store.create(pool(f"p{number}"), durable=False).name, flush=True)
"""
    writer = python(script, path)
    reported = {writer.stdout.readline().strip() for _ in range(100)}
    writer.kill()
    writer.wait()
    with contextlib.closing(SQLiteStore(path)) as store:
        assert reported <= {each.name for each in store.list(IPPool)}
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_only_a_durable_write_is_synced(sqlite_store):
    def level_after(name, durable):
        sqlite_store.create(pool(name), durable=durable)
        return sqlite_store._file._writer.execute("PRAGMA synchronous").fetchone()[0]

    normal, full = 1, 2
    levels = [level_after("a", False), level_after("b", True), level_after("c", False)]
    assert levels == [normal, full, normal]


def test_another_process_wakes_a_watch_that_does_not_poll(sqlite_store, path, python, monkeypatch):
    monkeypatch.setattr(notifications, "_UNRUNG_SECONDS", 3600)
    monkeypatch.setattr(notifications, "_POLL_SECONDS", 3600)
    mirror = Informer(sqlite_store, IPPool)
    assert mirror.synced.wait(30)
    python("SQLiteStore(path).create(pool())", path)
    eventually(lambda: mirror.get("blue"))


def test_a_watch_works_without_inotify(sqlite_store, monkeypatch):
    monkeypatch.setattr(notifications, "_watch_attributes", lambda path: None)
    mirror = Informer(sqlite_store, IPPool)
    assert mirror.synced.wait(30)
    sqlite_store.create(pool())
    eventually(lambda: mirror.get("blue"))


def test_a_watch_that_lags_too_far_starts_over_and_the_file_stays_bounded(sqlite_store, path):
    def stall(change):
        changes.append(change)
        resume.wait(60)

    changes, resume = [], threading.Event()
    doomed = sqlite_store.create(pool("doomed").with_metadata(labels={"a": "b"}))
    sqlite_store.watch(IPPool, stall)
    eventually(lambda: changes)
    sqlite_store.delete(doomed)
    item = sqlite_store.create(pool())
    for used in range(schema.REMOVALS_KEPT):
        item = sqlite_store.update_status(item.with_status(used=used), durable=False)
    resume.set()
    eventually(lambda: changes == [Snapshot([doomed]), Snapshot([item])])
    assert sql(path, "SELECT name FROM objects") == [("blue",)]
    assert sql(path, "SELECT * FROM labels") == []


def test_a_watch_reads_only_what_changed(sqlite_store, monkeypatch):
    for number in range(20):
        sqlite_store.create(pool(f"p{number}"), durable=False)
    changes, decoded, decode = [], [], rows.decode
    sqlite_store.watch(IPPool, changes.append)
    eventually(lambda: changes)
    monkeypatch.setattr(rows, "decode", lambda row: decoded.append(row.name) or decode(row))
    created = sqlite_store.create(pool())
    eventually(lambda: changes[1:] == [Changed(created)])
    assert set(decoded) == {"blue"}


def test_a_watch_follows_a_backup_that_is_restored_under_it(sqlite_store, path, tmp_path):
    old = sqlite_store.create(pool("old"))
    sql(path, f"VACUUM INTO '{tmp_path}/backup.db'")
    sqlite_store.delete(old)
    sqlite_store.create(pool("new"))
    mirror = Informer(sqlite_store, IPPool)
    eventually(lambda: mirror.get("new"))
    backup, live = sqlite3.connect(tmp_path / "backup.db"), sqlite3.connect(path)
    with contextlib.closing(backup), contextlib.closing(live):
        backup.backup(live)
    for name in "abc":  # The version passes the one that the watch has reached.
        sqlite_store.create(pool(name))
    eventually(lambda: {each.name for each in mirror.items()} == {"old", "a", "b", "c"})


def test_work_does_not_grow_with_objects_that_have_other_labels(sqlite_store):
    def steps_of_one_life():
        steps = []
        for connection in (sqlite_store._file._reader, sqlite_store._file._writer):
            connection.set_progress_handler(lambda: steps.append(1), 1)
        item = sqlite_store.create(pool().with_metadata(labels={"all": "x", "owner": "me"}))
        assert sqlite_store.list(IPPool, Selector(labels={"owner": "me"})) == [item]
        sqlite_store.delete(item)
        return len(steps)

    alone = steps_of_one_life()
    for number in range(300):
        labels = {"all": "x", "owner": str(number)}
        sqlite_store.create(pool(f"p{number}").with_metadata(labels=labels), durable=False)
    assert steps_of_one_life() < alone * 1.2


def test_a_hundred_threads_share_its_descriptors_and_close_frees_them(path):
    def descriptors():
        found = []
        for number in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                found.append(os.readlink(f"/proc/self/fd/{number}"))
        return [each for each in found if each.startswith(str(path)) or "inotify" in each]

    def work(number):
        together.wait(60)
        store.update_status(store.create(pool(f"p{number}"), durable=False).with_status(used=1))

    before, together = descriptors(), threading.Barrier(100)
    store = SQLiteStore(path, timeout=60)
    assert Informer(store, IPPool).synced.wait(30)
    idle = descriptors()
    with ThreadPoolExecutor(100) as threads:
        list(threads.map(work, range(100)))
        assert descriptors() == idle
    assert [each.status.used for each in store.list(IPPool)] == [1] * 100
    store.close()
    assert descriptors() == before
    with pytest.raises(Unavailable, match="closed"):
        store.get(IPPool, "p1")


def test_a_locked_store_still_reads_and_recovers(path):
    store, other = SQLiteStore(path, timeout=0.1), sqlite3.connect(path, isolation_level=None)
    with contextlib.closing(store), contextlib.closing(other):
        before = store.create(pool("before"))
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(Unavailable, match=f"{path} is unavailable: locked"):
            store.create(pool())
        assert store.list(IPPool) == [before]
        other.execute("ROLLBACK")
        assert store.create(pool()).uid


def test_a_full_or_read_only_disk_says_so_and_loses_nothing(tmp_path, python):
    script = """
import subprocess
def mount(*arguments):
    subprocess.run(["mount", *arguments, path], check=True)
mount("-t", "tmpfs", "-o", "size=512k", "tmpfs")
store, written = SQLiteStore(path + "/store.db"), []
try:
    for number in range(10000):
        written.append(store.create(pool(f"p{number:05}")))
except Unavailable as error:
    print(error)
assert written and store.list(IPPool) == written
mount("-o", "remount,size=8m")
written.append(store.create(pool("q")))
store.close()
mount("-o", "remount,ro")
try:
    SQLiteStore(path + "/store.db").create(pool("r"))
except Unavailable as error:
    print(error)
mount("-o", "remount,rw")
assert SQLiteStore(path + "/store.db").list(IPPool) == written
"""
    process = python(script, tmp_path, wrapper=["unshare", "--map-root-user", "--mount"])
    full, read_only = process.communicate(timeout=120)[0].splitlines()
    assert process.returncode == 0
    assert full.endswith("database or disk is full; free some disk space")
    assert "writable" in read_only


@pytest.mark.parametrize("start", [0, 4096], ids=["header", "tables"])
def test_a_damaged_file_is_reported_and_left_as_it_is(path, start):
    with contextlib.closing(SQLiteStore(path)) as store:
        store.create(pool())
    damaged = path.read_bytes()[:start].ljust(path.stat().st_size, b"\xff")
    path.write_bytes(damaged)
    with (
        pytest.raises(IOFailure, match=r"is damaged: .* restore a backup"),
        contextlib.closing(SQLiteStore(path)) as store,
    ):
        store.list(IPPool)
    assert path.read_bytes() == damaged


def test_an_unreadable_object_hides_no_other_and_does_not_look_absent(sqlite_store, path, caplog):
    good = sqlite_store.create(pool("good"))
    sqlite_store.create(pool("bad"))
    sql(path, "UPDATE objects SET body = json_set(body, '$.spec.ranges', 5) WHERE name = 'bad'")
    assert sqlite_store.list(IPPool) == [good]
    assert "IPPool bad cannot be read: spec.ranges" in caplog.text
    with pytest.raises(Refused, match="IPPool bad cannot be read"):
        sqlite_store.get(IPPool, "bad")


def test_a_removed_file_takes_no_more_writes(sqlite_store, path):
    path.unlink()
    with pytest.raises(Unavailable, match="removed or replaced"):
        sqlite_store.create(pool())


def test_a_newer_format_and_a_foreign_database_are_refused_untouched(path, tmp_path):
    SQLiteStore(path).close()
    sql(path, "PRAGMA user_version = 99")
    sql(tmp_path / "other.db", "CREATE TABLE theirs (x)")
    for file, complaint in ((path, "format 99.*upgrade"), (tmp_path / "other.db", "another prog")):
        before = file.read_bytes()
        with pytest.raises(Refused, match=complaint):
            SQLiteStore(file)
        assert file.read_bytes() == before


def test_a_migration_runs_once_and_whole_or_not_at_all(path, monkeypatch):
    with contextlib.closing(SQLiteStore(path)) as store:
        item = store.create(pool())
    released, step = schema.MIGRATIONS, ("CREATE TABLE more (x)",)
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, (*step, "NOT SQL")))
    with pytest.raises(Unavailable):
        SQLiteStore(path)
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, step))
    for _ in range(2):
        with contextlib.closing(SQLiteStore(path)) as store:
            assert store.list(IPPool) == [item]
    assert sql(path, "PRAGMA user_version") == [(len(released) + 1,)]
