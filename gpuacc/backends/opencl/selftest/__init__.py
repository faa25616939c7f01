"""No driver is believed untried: real kernels must give known answers before they are used.

This module decides which checks are due. The cases and the compiler are imported only to run one.
"""

from __future__ import annotations

import subprocess
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpuacc.devices import Device, DeviceProfile, DeviceType
from gpuacc.devices.vendors import crashing_paths
from gpuacc.devices.verdicts import PLAIN, is_trusted, verdicts_of
from gpuacc.errors import DeviceError

_CRASHED = "a process died during this check; `gpuacc check --retry-crashed` tries it again"
_LOCK = threading.RLock()
_ATTEMPTS = 2
"""A process may die of other causes, so a whole device gets a second chance."""
_APART = """
import sys, gpuacc, gpuacc.backends.opencl.selftest as selftest
selftest.is_usable(gpuacc.devices()[int(sys.argv[1])])
"""


@dataclass(frozen=True)
class Subject:
    """The kernels that `backend` makes for `profile`. Without a device, checks are only planned."""

    device: Device | None
    backend: str
    profile: DeviceProfile


@dataclass(frozen=True)
class SelfTest(Subject):
    """The checks of one device."""

    device: Device

    @staticmethod
    def of(device: Device) -> SelfTest:
        """With the kernels that the device gets by default."""
        backend = "CpuAcc" if device.type == DeviceType.CPU else "GpuAcc"
        return SelfTest(device, backend, device.profile)

    def passes(self, check: str) -> bool:
        """Whether `PLAIN` or a fast path may be used. The check is run if it never was."""
        failures = verdicts_of(self.device.profile).failures
        if check not in failures and not is_trusted():
            with _LOCK:
                if check not in failures:
                    self.run(check)
        return not failures.get(check)

    def finds_fault(self, paths: Iterable[str]) -> bool:
        """Whether one of these fails, of those that were trusted without so much as a build."""
        failures = verdicts_of(self.device.profile).failures
        return any(self.run(path) for path in sorted(paths) if path not in failures)

    def run_all(self) -> dict[str, str | None]:
        """Runs every check anew. A CPU may be given a GPU's kernels, so their paths run too."""
        from gpuacc.backends.opencl.runtime.launchers import chains
        from gpuacc.backends.opencl.selftest import checks

        verdicts_of(self.device.profile).forget_checks()
        failures = {PLAIN: self.run(PLAIN)}
        for test in () if failures[PLAIN] else (self, replace(self, backend="GpuAcc")):
            may_chain = chains.are_offered(test.backend, self.device.profile)
            offered = {*checks.offered(test), *[chains.PATH] * may_chain}
            paths = sorted(offered - failures.keys())
            failures |= {path: test.run(path) for path in paths}
        return failures

    def run(self, check: str) -> str | None:
        """Runs a check, and remembers and returns why it failed."""
        from gpuacc.backends.opencl.selftest import checks

        verdicts, failure, lasting = verdicts_of(self.device.profile), None, True
        if verdicts.crashes(check) >= (_ATTEMPTS if check == PLAIN else 1):
            failure = _CRASHED
        elif check in crashing_paths(self.device.profile):
            failure = "this version of the driver's compiler is known to crash on it"
        else:
            try:
                with _LOCK, verdicts.watching([check]):
                    failure = checks.run(self, check)
            except DeviceError as error:
                # The cause may pass, as a full disk or a busy device does.
                failure, lasting = str(error), False
        verdicts.note(check, failure, lasting)
        return failure


def is_usable(device: Device) -> bool:
    """Whether the device's plain kernels work. If not, `device.problem` says why."""
    if not device.problem and not SelfTest.of(device).passes(PLAIN):
        del device.problem  # It is worked out again, from the new verdict.
    return not device.problem


def try_apart(device: Device) -> None:
    """Has other processes give an untried device its verdict, since its driver may kill them."""
    verdicts = verdicts_of(device.profile)
    for _ in range(_ATTEMPTS):
        if device.problem or PLAIN in verdicts.failures or is_trusted():
            return
        command = [sys.executable, "-c", _APART, str(device.index)]
        has_died = subprocess.run(command, capture_output=True).returncode
        verdicts.read_again()
        del device.problem
        if not has_died:
            return
