"""Threads and helper processes follow what a small machine or a container allows."""

import os
import sys

import pytest

from gpuacc.devices import helpers, pocl_threads, resources
from tests.support.machine import device_for, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
MIB = 2**20


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Makes up a machine of 16 cores, and returns a function that writes its files."""
    monkeypatch.setattr(resources, "ROOT", tmp_path)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None)

    def add(folder, files):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / folder / name).write_text(f"{content}\n")

    return add


def settings():
    return pocl_threads.PoclThreads().settings


def test_a_whole_machine_pins_its_threads(system):
    assert (settings(), helpers.affordable_helpers()) == ({"POCL_AFFINITY": "1"}, 7)


def test_the_quota_of_a_group_above_counts(system):
    system("proc/self", {"cgroup": "0::/pod/app"})
    system("sys/fs/cgroup/pod/app", {"cpu.max": "max 100000"})
    system("sys/fs/cgroup/pod", {"cpu.max": "250000 100000"})
    assert (settings(), helpers.affordable_helpers()) == ({"POCL_MAX_PTHREAD_COUNT": "3"}, 2)


@pytest.mark.parametrize(("quota", "cores"), [(-1, 16), (20_000, 1), (9_900_000, 16)])
def test_a_container_of_cgroups_v1_has_its_group_at_the_top(system, quota, cores):
    system("proc/self", {"cgroup": "5:cpuset:/\n4:cpu,cpuacct:/docker/abc"})
    system("sys/fs/cgroup/cpu", {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": 100_000})
    assert resources.usable_cores() == cores


@pytest.mark.parametrize(
    "name", ["POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "POCL_MAX_COMPUTE_UNITS"]
)
def test_the_users_count_of_threads_stands(system, monkeypatch, name):
    os.environ[name] = "8"
    assert settings() == {}
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 3})
    assert settings() == {}


@pytest.mark.parametrize(
    ("line", "folder", "limit", "use", "cache"),
    [
        ("0::/", "", "memory.max", "memory.current", "inactive_file"),
        (
            "3:memory:/",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_helpers_fit_in_the_free_memory(system, line, folder, limit, use, cache):
    system("proc", {"meminfo": f"MemFree: 1 kB\nMemAvailable:  {1700 * 1024} kB"})
    assert helpers.affordable_helpers() == 4
    system("proc/self", {"cgroup": line})
    files = {limit: 1000 * MIB, use: 900 * MIB, "memory.stat": f"anon 1\n{cache} {400 * MIB}"}
    system(f"sys/fs/cgroup/{folder}", files)
    assert (resources.free_memory(), helpers.affordable_helpers()) == (500 * MIB, 1)


def require_pocl():
    if device_for("CpuAcc").profile.platform != "Portable Computing Language":
        pytest.skip("the CPU's driver is not PoCL")


def test_pocl_has_a_thread_for_each_core_of_the_affinity_mask():
    require_pocl()
    code = """import os
from tests.support.machine import device_for
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
print(device_for("CpuAcc").profile.compute_units)"""
    assert python("-c", code).stdout.split() == ["1"]


def test_an_openmp_build_is_not_left_pinned(monkeypatch):
    require_pocl()
    monkeypatch.delenv("POCL_AFFINITY")
    code = """import os, gpuacc
from gpuacc.devices.discovery import opencl
opencl().Platform.version = "OpenCL 3.0 PoCL 6.0  Linux, RELOC, LLVM 18.1.8, SLEEF, OpenMP"
gpuacc.devices()
threads = map(int, os.listdir("/proc/self/task"))
print(all(os.sched_getaffinity(thread) == os.sched_getaffinity(0) for thread in threads))"""
    assert python("-c", code).stdout.split() == ["True"]
