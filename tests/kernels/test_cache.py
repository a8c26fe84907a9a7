import errno
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hal
from hal.backend import cached_build


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def writing(content):
    return lambda path: path.write_bytes(content)


def test_second_request_builds_nothing(folder):
    first = cached_build("cc", "source", writing(b"first"))
    assert cached_build("cc", "source", writing(b"second")) == first
    assert first.is_relative_to(folder)
    assert {stat.S_IMODE(one.stat().st_mode) for one in (folder, first.parents[1])} == {0o700}


def test_key_has_both_target_and_source():
    cached_build("cc", "source", writing(b"first"))
    assert cached_build("newer cc", "source", writing(b"second")).read_bytes() == b"second"
    assert cached_build("cc", "other source", writing(b"third")).read_bytes() == b"third"


def test_truncated_file_is_built_again():
    cached_build("cc", "source", writing(b"whole")).write_bytes(b"wh")
    assert cached_build("cc", "source", writing(b"whole")).read_bytes() == b"whole"


def test_failed_builder_leaves_nothing_in_the_way(folder):
    def fail(path):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_build("cc", "source", fail)
    assert not [path for path in folder.rglob("*") if path.is_file()]


def test_racing_builders_all_get_a_whole_file():
    with ThreadPoolExecutor(8) as threads:
        paths = threads.map(lambda _: cached_build("cc", "s", writing(bytes(10**6))), range(8))
    assert {path.stat().st_size for path in paths} == {10**6}


def test_unusable_folder_is_reported_once_and_stops_no_build(folder, caplog):
    folder.write_text("a file")
    built = [cached_build("cc", f"{folder} {k}", writing(b"whole")) for k in (0, 1, 0)]
    assert [path.read_bytes() for path in built] == [b"whole"] * 3
    assert built[0] == built[2]
    assert caplog.text.count("HAL_CACHE_DIR") == 1


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_full_or_read_only_disk_still_serves_what_it_has(folder, monkeypatch, caplog, code):
    kept, write_bytes = cached_build("cc", "old", writing(b"old")), Path.write_bytes

    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    def write_half(path, content):
        write_bytes(path, content[:1] if path.is_relative_to(folder) else content)
        if path.is_relative_to(folder):
            refuse()

    monkeypatch.setattr(Path, "write_bytes", write_half)
    monkeypatch.setattr(os, "utime", refuse)
    assert cached_build("cc", "old", refuse) == kept
    assert cached_build("cc", str(folder), writing(b"new")).read_bytes() == b"new"
    assert [path for path in folder.rglob("*") if path.is_file()] == [kept]
    assert os.strerror(code) in caplog.text


@pytest.mark.parametrize("weakness", ["writable", "link"])
def test_nothing_is_loaded_from_where_others_can_write(folder, caplog, weakness):
    own = cached_build("cc", str(folder), writing(b"planted")).parents[1]
    if weakness == "link":
        own.symlink_to(own.rename(folder / "elsewhere"))
    else:
        own.chmod(0o777)
    assert cached_build("cc", str(folder), writing(b"ours")).read_bytes() == b"ours"
    assert "other users can write" in caplog.text


def test_size_is_bounded_and_what_is_used_stays(folder, monkeypatch):
    monkeypatch.setenv("HAL_CACHE_MB", "1")
    folder.mkdir()
    (strangers := folder / "notes.txt").write_text("not ours")
    favourite = cached_build("cc", "favourite", writing(b"first"))
    for number in range(300):
        path = cached_build("cc", str(number), writing(bytes(20_000)))
        os.utime(path, (an_hour_ago := time.time() - 3600, an_hour_ago))
        assert cached_build("cc", "favourite", writing(b"again")) == favourite
    assert 2**19 < sum(path.stat().st_size for path in folder.rglob("*.bin")) <= 2**20
    assert strangers.exists()


def test_file_that_may_be_loading_is_not_evicted(monkeypatch):
    monkeypatch.setenv("HAL_CACHE_MB", "0")
    paths = [cached_build("cc", str(number), writing(b"whole")) for number in range(40)]
    assert all(path.exists() for path in paths)


def test_limit_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("HAL_CACHE_MB", "1G")
    with pytest.raises(hal.ConfigError, match=r"HAL_CACHE_MB.*'1G'"):
        cached_build("cc", "source", writing(b""))
