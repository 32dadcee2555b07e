import pytest

from rkagent_server.rkllm import library
from rkagent_server.rkllm.declarations import packaged, parse
from rkagent_server.rkllm.library import find_library, identify, open_library
from rkagent_server.values.errors import LoadError
from tests.support.simulator import build


@pytest.fixture
def altered(tmp_path):
    def altered(old, new):
        original = build("1.3").read_bytes()
        assert old in original
        path = tmp_path / library.NAME
        path.write_bytes(original.replace(old, new.ljust(len(old), b"\0")))
        return path

    return altered


@pytest.fixture
def versioned(altered):
    return lambda version: altered(b"(version: 1.3.1 | simul", f"(version: {version} |".encode())


@pytest.mark.parametrize(
    ("version", "abi"),
    [
        ("1.1.0", "1.1"),
        ("1.1.4", "1.1"),
        ("1.2.0", "1.2.0"),
        ("1.2.1b1", "1.2.0"),
        ("1.2.1", "1.2"),
        ("1.2.3", "1.2"),
        ("1.3.0", "1.3"),
        ("1.3.12", "1.3"),
        ("1.3.2b1", "1.3"),
    ],
)
def test_the_abi_comes_from_the_files_bytes(versioned, version, abi):
    runtime = identify(versioned(version), None)
    assert (runtime.version, runtime.abi) == (version, abi)


@pytest.mark.parametrize("version", ["1.0.0", "1.0.1", "1.0.2b"])
def test_an_older_library_is_refused_with_the_way_to_upgrade(versioned, version):
    with pytest.raises(LoadError, match=f"version {version}.*Replace it"):
        identify(versioned(version), None)


@pytest.mark.parametrize("version", ["1.2.1b2", "1.2.4", "1.4.0", "1.30.0", "2.0.0"])
def test_an_unknown_library_needs_an_override(versioned, version):
    path = versioned(version)
    with pytest.raises(LoadError, match="--runtime-version"):
        identify(path, None)
    assert [identify(path, given).abi for given in ("1.2.3", "1.3.0", "1.3")] == [
        "1.2",
        "1.3",
        "1.3",
    ]


def test_a_library_that_states_no_version_needs_an_override(altered):
    with pytest.raises(LoadError, match="states no RKLLM version"):
        identify(altered(b"RKLLM SDK", b"other"), None)


def test_1_0_is_known_by_its_exports_though_it_states_no_version(altered):
    path = altered(b"RKLLM SDK", b"other")
    path.write_bytes(path.read_bytes().replace(b"rkllm_load_prompt", b"other_load_prompt"))
    with pytest.raises(LoadError, match=r"version 1\.0,.*get a newer file") as failure:
        identify(path, None)
    assert failure.value.lasting


def test_a_library_that_was_replaced_is_not_taken_for_the_one_in_memory(tmp_path):
    path = tmp_path / library.NAME
    path.write_bytes(build("1.2").read_bytes())
    for _ in range(2):
        open_library(parse(packaged("1.2")), path)
    path.rename(tmp_path / "old.so")
    path.write_bytes(build("1.3").read_bytes())
    with pytest.raises(LoadError, match="Restart the daemon"):
        open_library(parse(packaged("1.3")), path)


def test_a_malformed_override_is_named():
    with pytest.raises(LoadError, match="'latest'"):
        identify(build("1.3"), "latest")


def test_the_android_build_is_refused_even_with_an_override(altered):
    with pytest.raises(LoadError, match="Android build"):
        identify(altered(b"libc.so.6", b"libc.so"), "1.3.0")


def test_another_architecture_is_refused(altered):
    start = build("1.3").read_bytes()[:20]
    with pytest.raises(LoadError, match="32-bit ARM"):
        identify(altered(start, start[:4] + b"\x01" + start[5:18] + b"\x28\x00"), None)


@pytest.mark.parametrize("length", [0, 3, 30, 100, 10_000])
def test_an_unfinished_download_is_refused(tmp_path, length):
    (tmp_path / "part").write_bytes(build("1.3").read_bytes()[:length])
    with pytest.raises(LoadError, match="Download"):
        identify(tmp_path / "part", None)


def test_the_library_is_found_by_file_folder_or_search(tmp_path, monkeypatch):
    built = build("1.3")
    monkeypatch.setattr(library, "USUAL_FOLDERS", (str(tmp_path),))
    monkeypatch.setenv("LD_LIBRARY_PATH", f":{built.parent}")
    assert find_library(built) == find_library(built.parent) == find_library(None) == built
    monkeypatch.delenv("LD_LIBRARY_PATH")
    with pytest.raises(LoadError, match=f"not in {tmp_path}.*--library"):
        find_library(None)
    with pytest.raises(LoadError, match="no library at"):
        find_library(tmp_path)
