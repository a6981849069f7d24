"""The compile cache stays within its size."""

import os
import time

import pytest

from simbridge.jit import cache


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("SIMBRIDGE_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    monkeypatch.setattr(cache, "_bytes_until_pruning", 0)
    return tmp_path


def let_a_day_pass(folder):
    for file in folder.iterdir():
        os.utime(file, (time.time(), file.stat().st_mtime - 86_400))


def test_the_least_recently_used_entry_goes_first(folder):
    for key in "abc":
        cache.store(key, key * 1000)
        let_a_day_pass(folder)
    cache.load("a")
    cache.store("d", "d" * 1000)
    assert [key for key in "abcd" if cache.load(key) == key * 1000] == ["a", "c", "d"]


def test_only_the_caches_own_files_are_deleted(folder):
    foreign = [folder / name for name in ("notes.txt", "main.code", f"{'0' * 32}.code.bak")]
    for file in *foreign, folder / f"{'0' * 32}.code.a1_b.partial":
        file.write_bytes(bytes(5000))
    let_a_day_pass(folder)
    cache.store("a", "a")
    assert set(folder.iterdir()) == {*foreign, cache._file("a")}


def test_loading_deletes_nothing(folder, monkeypatch):
    for key in "ab":
        cache.store(key, key)
    monkeypatch.setattr(cache, "MAX_BYTES", 0)
    assert [cache.load(key) for key in "abab"] == list("abab")
