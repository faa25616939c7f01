"""Caches are private and bounded, remove only their own files, and at worst cost time."""

import os
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import pyopencl
import pytest

from gpuacc import Device
from gpuacc.backends.opencl.compiler.codegen import templates
from gpuacc.devices import cache, pocl_cache
from tests.support.faults import RELU
from tests.support.machine import ROOT, device_for, fill_the_disk, limited_device, python

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs owners and permissions")
POCL = "Portable Computing Language"


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty cache, for code that touches no driver."""
    monkeypatch.setattr(os, "environ", {"GPUACC_CACHE_DIR": str(tmp_path)})
    return tmp_path


def planted(path, content=b"x", days_old=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    os.utime(path, (0, time.time() - days_old * 24 * 3600))
    return path


def pocl_program(number, days_old):
    """A folder as PoCL leaves it, of a megabyte."""
    folder = cache.private_folder("pocl") / "AB" / ("C" * 36 + "ABCDEFGHIJKLMNOP"[number])
    planted(folder / "program.bc", bytes(2**20))
    return planted(folder / "last_accessed", b"", days_old).parent


@posix_only
def test_a_private_folder_is_closed_to_others(root):
    folder = cache.private_folder("modules")
    assert folder.parent.stat().st_mode & 0o777 == 0o700
    folder.parent.chmod(0o777)
    assert cache.private_folder("modules").parent.stat().st_mode & 0o777 == 0o700


@posix_only
def test_a_folder_that_is_another_users_or_a_link_is_not_used(root, monkeypatch):
    own = cache.private_folder("modules").parent
    with monkeypatch.context() as patch:
        patch.setattr(cache, "_USER", os.geteuid() + 1)
        assert cache.private_folder("modules") is None
    own.symlink_to(own.rename(root / "elsewhere"))
    assert cache.private_folder("modules") is None


def test_trim_drops_the_least_recently_used_of_its_own_entries(root):
    folder = cache.private_folder("modules")
    names = [
        cache.entry_name(key) + suffix for key, suffix in zip("abcd", ("", ".bin") * 2, strict=True)
    ]
    files = [planted(folder / name, bytes(10**5), age) for age, name in enumerate(names)]
    nested = planted(folder / cache.entry_name("e") / "weights", bytes(10**5)).parent
    os.utime(nested, (0, 0))
    foreign = planted(folder / "notes.txt", bytes(10**6), 99)
    cache.mark_used(files[3])
    cache.trim(folder, 3 * 10**5)
    assert set(folder.iterdir()) == {files[0], files[1], files[3], foreign}


def test_binaries_are_bounded(root, monkeypatch):
    monkeypatch.setattr(cache, "_PROGRAM_BYTES", 25_000)
    for key in "abcd":
        cache.write_binary(key, bytes(10_000), None)
    assert sum(cache.read_binary(key, None) is not None for key in "abcd") == 2


def test_pocl_programs_are_bounded_and_other_files_stay(root, monkeypatch):
    monkeypatch.setattr(pocl_cache, "_MOST_BYTES", 3.5 * 2**20)
    folder, programs = cache.private_folder("pocl"), [pocl_program(n, n + 1) for n in range(6)]
    names = ("AB/mine/program.bc", "AB/mine/last_accessed", "a/b/c/d/x.so", "tempfile_notes.txt")
    foreign = [
        planted(top / name, days_old=99) for name in names for top in (folder, root / "pocl")
    ]
    left, busy = (
        planted(folder / "tempfile_a1B2c3", days_old=1),
        planted(folder / "tempfile_d4E5f6"),
    )
    pocl_cache.settle()
    with pocl_cache.checked_build(POCL, "new"):
        pass
    assert [program.exists() for program in programs] == [True] * 3 + [False] * 3
    assert all(path.exists() for path in (*foreign, busy))
    assert not left.exists()


def test_a_warm_build_looks_only_at_its_own_program(root, monkeypatch):
    for number in range(1, 9):
        pocl_program(number, 1)
    pocl_cache.settle()
    with pocl_cache.checked_build(POCL, "key") as first_salt:
        (own := pocl_program(0, 0)).joinpath("last_accessed").touch()
    checked = []
    monkeypatch.setattr(pocl_cache, "_is_whole", checked.append)
    monkeypatch.setattr(pocl_cache, "_programs", pytest.fail)
    pocl_cache.settle()
    with pocl_cache.checked_build(POCL, "key") as salt:
        (own / "last_accessed").touch()
    assert (salt, checked) == (first_salt, [own / "program.bc"])


@pytest.mark.parametrize("fault", ["cut short", "changed", "bytecode", "full disk", "edited"])
def test_templates_survive_their_cache(root, monkeypatch, fault):
    source = planted(root / "source" / "t.mako", b"${1 + 1} and more", 1)
    monkeypatch.setattr(templates, "files", lambda _: source.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)

    def rendered():
        return templates.Templates().get_template("t.mako").render()

    assert rendered() == "2 and more"
    (module,), (bytecode,) = root.rglob("*.py"), root.rglob("*.pyc")
    written = module.stat().st_ino, module.stat().st_mtime_ns
    assert (rendered(), module.stat().st_ino, module.stat().st_mtime_ns) == ("2 and more", *written)
    if fault == "changed":
        module.write_bytes(module.read_bytes().replace(b"more", b"less!"))
    elif fault == "edited":
        planted(source, b"${1 + 2} and more", 2)
    else:
        os.truncate(bytecode if fault == "bytecode" else module, 100)
    if fault == "full disk":
        fill_the_disk(monkeypatch)
    assert rendered() == f"{3 if fault == 'edited' else 2} and more"


@pytest.mark.parametrize(
    ("setting", "suffixes"), [("GPUACC_CACHE_DIR", (".bc", ".so")), ("XDG_CACHE_HOME", "")]
)
def test_a_cache_that_is_cut_short_is_rebuilt(tmp_path, monkeypatch, setting, suffixes):
    if setting == "XDG_CACHE_HOME" and sys.platform == "win32":
        pytest.skip("Windows has no XDG folders")
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    monkeypatch.delenv("GPUACC_CACHE_DIR", raising=False)

    def run():
        assert python("-c", RELU, **{setting: str(tmp_path)}).stdout == "[0. 2.]\n"
        files = (path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size)
        return {path: path.stat().st_ino for path in files}

    first = run()
    assert first
    assert run() == first, "the second process compiles nothing"
    for path in first:
        if path.name.endswith(suffixes):
            os.truncate(path, path.stat().st_size // 2)
    run()


def test_processes_share_a_cache_and_may_be_killed_in_it(tmp_path, monkeypatch):
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    monkeypatch.setenv("GPUACC_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-c", RELU]
    with subprocess.Popen(command, cwd=ROOT) as doomed:
        while doomed.poll() is None and not any(tmp_path.rglob("*.bc")):
            time.sleep(0.001)
        doomed.kill()
    both = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) for _ in range(2)]
    assert [process.communicate()[0].strip() for process in both] == [b"[0. 2.]"] * 2


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    (tmp_path / "file").touch()
    folder = str(tmp_path / "file" / "cache")
    done = python("-c", RELU, GPUACC_CACHE_DIR=folder, XDG_CACHE_HOME=folder)
    assert done.stdout == "[0. 2.]\n"


def test_a_cache_may_be_deleted_while_it_is_in_use(tmp_path, monkeypatch):
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    script = "import gpuacc, shutil, sys; gpuacc.devices(); shutil.rmtree(sys.argv[1])"
    done = python("-c", script + RELU, tmp_path, GPUACC_CACHE_DIR=str(tmp_path))
    assert done.stdout == "[0. 2.]\n"


def test_a_driver_is_not_given_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"GPUACC_CACHE_DIR": str(tmp_path)})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    monkeypatch.setattr(pocl_cache._Process, "folder", None)
    assert not pocl_cache.settle()["POCL_CACHE_DIR"].startswith(str(tmp_path))


def test_binaries_are_kept_for_a_driver_with_no_cache(tmp_path, monkeypatch):
    device, built, program = device_for("CpuAcc"), [], pyopencl.Program
    monkeypatch.setenv("GPUACC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pyopencl.characterize, "has_src_build_cache", lambda _: None)
    monkeypatch.setattr(pyopencl, "Program", lambda *a: built.append(len(a)) or program(*a))

    def origin(on=device):
        assert on.build("__kernel void one(__global int *x) { *x = 1; }").kernel_names == "one"
        return {2: "source", 3: "binary"}[built.pop()]

    assert [origin(), origin()] == ["source", "binary"]
    (path,) = cache.private_folder("programs").iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"\xaa")
    assert [origin(), origin()] == ["source", "binary"]
    updated = Device(0, limited_device(driver_version="next").profile, device.handle)
    assert origin(updated) == "source"
