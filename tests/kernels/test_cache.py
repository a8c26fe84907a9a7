import stat
from concurrent.futures import ThreadPoolExecutor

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
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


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


def test_unusable_folder_names_the_remedy(folder):
    folder.write_text("a file")
    with pytest.raises(hal.FileError, match="HAL_CACHE_DIR"):
        cached_build("cc", "source", writing(b""))
