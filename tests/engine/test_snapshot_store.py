import shutil
from types import SimpleNamespace

import pytest

from rkagent_server.engine.snapshots import SnapshotStore

A, B, C = (letter * 32 for letter in "abc")


def hundred_bytes(path):
    path.write_bytes(bytes(100))
    return 7


def test_the_least_recently_used_goes_first_and_other_files_stay(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    store = SnapshotStore(tmp_path, 250)
    store.save(A, hundred_bytes), store.save(B, hundred_bytes)
    store.get(A)
    store.save(C, hundred_bytes)
    reopened = SnapshotStore(tmp_path, 250)
    assert [bool(reopened.get(key)) for key in (A, B, C)] == [True, False, True]
    assert reopened.get(A).tokens == 7 and (tmp_path / "notes.txt").exists()


def test_a_file_that_crashed_the_runtime_is_not_loaded_at_the_next_start(tmp_path):
    store = SnapshotStore(tmp_path, 250)
    with store.opened(store.save(A, hundred_bytes)):
        assert SnapshotStore(tmp_path, 250).get(A) is None


def test_a_write_that_filled_the_disk_is_not_kept(tmp_path, monkeypatch):
    def fill(path):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        return hundred_bytes(path)

    with pytest.raises(OSError, match="full"):
        SnapshotStore(tmp_path, 250).save(A, fill)
    assert not list(tmp_path.iterdir())
