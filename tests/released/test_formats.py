"""What each release's daemon wrote opens whole. A directory has the dumps of one, never edited."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from podnic.model.objects.allocation import OWNER_LABEL, Allocation
from podnic.model.objects.claim import NICClaim
from podnic.model.objects.kinds import KINDS
from podnic.node.attach.journal import Journal
from podnic.store.protocol import Selector
from podnic.store.sqlite.store import SQLiteStore

each_release = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name
)


def restore(dump, path, query):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(dump.read_text())
        return database.execute(query).fetchall()


@each_release
def test_its_store_has_every_object_and_takes_writes(release, tmp_path):
    path, query = tmp_path / "store.db", "SELECT version, body FROM objects WHERE body IS NOT NULL"
    written = {str(v): json.loads(body) for v, body in restore(release / "store.sql", path, query)}

    with closing(SQLiteStore(path)) as store:
        read = [item.to_wire() for kind in KINDS for item in store.list(kind)]
        assert {each["metadata"].pop("resourceVersion"): each for each in read} == written
        claim = store.get(NICClaim, "db", "default")
        [owned] = store.list(Allocation, Selector(labels={OWNER_LABEL: claim.uid}))
        assert claim.ips[0].compressed == owned.spec.address
        assert store.update_status(claim.with_status(epoch=7)).status.epoch == 7


@each_release
def test_its_journal_has_every_record(release, tmp_path):
    path, query = tmp_path / "journal.db", "SELECT record FROM attachments"
    written = [json.loads(text) for (text,) in restore(release / "journal.sql", path, query)]

    with closing(Journal(path)) as journal:
        records = journal.records()
        assert [each.to_wire() for each in records] == written
        assert not any(each.model_extra for each in records)
        assert [vxnet for vxnet, _ in journal.freed] == ["lan", "lan"]
        journal.put(records[0].replace(phase="Leaving"))
    with closing(Journal(path)) as journal:
        assert [each.phase for each in journal.records()] == ["Leaving", "Ready"]
