import os

import numpy as np
import pytest

from runtime.tiny_kernels import artifact, device_for
from xeflash_runtime import cache
from xeflash_runtime.program import Program


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XEFLASH_CACHE_DIR", str(tmp_path))


def entries():
    return list(cache.directory().iterdir())


def test_round_trip():
    assert cache.get("../name") is None
    cache.put("../name", b"data")
    assert cache.get("../name") == b"data"
    assert cache.directory().stat().st_mode & 0o777 == 0o700


def test_keys_keep_their_parts_apart():
    assert cache.key("ab", "c") != cache.key("a", "bc")


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", bytes.swapcase])
def test_a_damaged_entry_is_a_miss(damage):
    cache.put("name", b"data")
    (path,) = entries()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("name") is None


def test_an_entry_under_another_name_is_a_miss():
    cache.put("name", b"data")
    entries()[0].rename(cache.directory() / cache.key("other"))
    assert cache.get("other") is None


def test_an_unusable_directory_is_a_miss():
    cache.directory().write_text("a file")
    cache.put("name", b"data")
    assert cache.get("name") is None


def test_a_directory_that_others_can_write_is_not_trusted():
    cache.put("name", b"data")
    cache.directory().chmod(0o777)
    assert cache.get("name") is None


def test_the_least_recently_used_entry_goes(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    (tmp_path / "notes.txt").write_bytes(bytes(5000))
    for age, name in enumerate("ab"):
        cache.put(name, bytes(1000))
        os.utime(cache.directory() / cache.key(name), (age, age))
    cache.get("a")
    cache.put("c", bytes(1000))
    assert [name for name in "abc" if cache.get(name)] == ["a", "c"]
    assert (tmp_path / "notes.txt").exists()


def test_a_built_binary_is_reused_unless_the_driver_refuses_it(monkeypatch):
    device = device_for("opencl:cpu")
    x = np.ones((2, 2), np.float32)
    Program(artifact(), device)
    assert len(entries()) == 1
    stored = []
    monkeypatch.setattr(cache, "put", lambda name, data: stored.append(name))
    assert (Program(artifact(), device)(x, x) == 2).all() and not stored
    monkeypatch.setattr(cache, "get", lambda name: b"from another driver")
    assert (Program(artifact(), device)(x, x) == 2).all() and stored
