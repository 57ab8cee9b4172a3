"""Compiled kernels are kept on disk, and nothing that happens to them there breaks a call."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from mgbcore.backends.cuda import disk_cache, driver
from tests.support import run_python

SOURCE = 'extern "C" __global__ void fill(int* x) { *x = 1; }'


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MGBCORE_KERNEL_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def is_made(key, binary=b"machine code"):
    make = Mock(return_value=binary)
    assert disk_cache.kept(key, make) == binary
    return make.called


def test_another_process_finds_the_real_compilers_output(folder):
    code = f"""
from mgbcore.backends.cuda import driver
assert b"release 13." in driver._nvrtc_version()
{{}}
print(driver.compile_source({SOURCE!r}, "90").hex())
"""
    binary = run_python(code.replace("{}", ""))
    assert bytes.fromhex(binary).startswith(b"\x7fELF")
    assert run_python(code.replace("{}", "driver._run_nvrtc = print")) == binary


def test_the_key_covers_all_that_the_code_depends_on(folder, tmp_path, monkeypatch):
    def compiles(source=SOURCE, architecture="90"):
        compiler.reset_mock()
        driver.compile_source(source, architecture)
        return compiler.called

    monkeypatch.setattr(driver, "_run_nvrtc", compiler := Mock(return_value=b"machine code"))
    monkeypatch.setattr(driver, "_nvrtc_version", lambda: b"V13.0.48")
    monkeypatch.setattr(driver, "_headers_digest", driver._headers_digest.__wrapped__)
    assert compiles()
    monkeypatch.setattr(driver, "INCLUDE", shutil.copytree(driver.INCLUDE, tmp_path / "include"))
    assert not compiles()
    assert compiles(source=SOURCE + " ")
    assert compiles(architecture="80")
    (driver.INCLUDE / "map.cuh").write_text("")
    assert compiles()
    monkeypatch.setattr(driver, "_OPTIONS", driver._OPTIONS[1:])
    assert compiles()
    monkeypatch.setattr(driver, "_nvrtc_version", lambda: b"V13.0.88")
    assert compiles()


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?"])
def test_a_damaged_file_is_replaced(folder, damage):
    assert is_made(b"key")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [is_made(b"key"), is_made(b"key")] == [True, False]


def test_the_files_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 2500)
    assert is_made(b"used", bytes(1000))
    assert is_made(b"idle", bytes(1000))
    (folder / "not ours").write_bytes(bytes(5000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    keys = [b"used", b"new", b"used", b"new", b"idle"]
    assert [is_made(key, bytes(1000)) for key in keys] == [False, True, False, False, True]
    assert (folder / "not ours").exists()


def test_the_folder_is_private_and_a_shared_one_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.delenv("MGBCORE_KERNEL_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = tmp_path / "mgbcore" / "kernels"
    assert [is_made(b"key"), is_made(b"key")] == [True, False]
    assert folder.stat().st_mode & 0o777 == 0o700
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
        assert is_made(b"key")
    folder.chmod(0o777)
    assert is_made(b"key")
    assert is_made(b"another key")
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("name", ["", f"{os.devnull}/kernels"])
def test_no_folder(name, monkeypatch):
    monkeypatch.setenv("MGBCORE_KERNEL_CACHE", name)
    assert [is_made(b"key"), is_made(b"key")] == [True, True]


@pytest.mark.parametrize("step", ["tempfile.mkstemp", "pathlib.Path.replace"])
def test_a_failed_write_leaves_nothing(folder, monkeypatch, step):
    monkeypatch.setattr(step, Mock(side_effect=PermissionError))
    assert is_made(b"key")
    assert not list(folder.iterdir())


def test_many_writers_at_once(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 50_000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: is_made(bytes([n % 9]), bytes([n % 9]) * 10_000), range(200)))
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 50_000
