"""No driver is believed untried: real kernels must give known answers before they are used.

This module decides which checks are due. The cases and the compiler are imported only to run one.
"""

from __future__ import annotations

import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from gpuacc.backends.opencl.runtime.launchers import default_launchers, offered_launchers
from gpuacc.devices import Device, DeviceProfile, DeviceType, devices
from gpuacc.devices.helpers import helper_command
from gpuacc.devices.vendors import crashing_paths
from gpuacc.devices.verdicts import PLAIN, is_trusted, verdicts_of
from gpuacc.errors import DeviceError, GpuAccWarning

_CRASHED = "the driver crashed or hung in this check; `gpuacc check` tries it again"
_LOCK = threading.RLock()
_MOST_SECONDS_APART = 300
_MOST_CRASHES = 2
"""Where no helper process can be had, a check is given up after this many deaths in a row."""


@dataclass(frozen=True)
class SelfTest:
    """The checks of the kernels that `backend` makes for `profile`, on one device."""

    device: Device
    backend: str
    profile: DeviceProfile

    @staticmethod
    def of(device: Device) -> SelfTest:
        """Returns the self-test of the kernels that the device gets by default."""
        backend = "CpuAcc" if device.type == DeviceType.CPU else "GpuAcc"
        return SelfTest(device, backend, device.profile)

    def passes(self, check: str) -> bool:
        """Whether `PLAIN` or a fast path may be used. The check is run if it never was."""
        verdicts = verdicts_of(self.device.profile)
        if check not in verdicts.failures and not is_trusted():
            with _LOCK:
                if check not in verdicts.failures:
                    self.run(check)
        failure = verdicts.failures.get(check)
        if failure == _CRASHED and check != PLAIN:
            message = f"{self.device.name} runs without its fast path {check!r}, since {failure}"
            warnings.warn(message, GpuAccWarning, stacklevel=1)
        return not failure

    def finds_fault(self, paths: Iterable[str]) -> bool:
        """Runs the checks of those paths that were trusted untested, and says whether one fails."""
        failures = verdicts_of(self.device.profile).failures
        return any(self.run(path) for path in sorted(paths) if path not in failures)

    def run_all(self) -> dict[str, str | None]:
        """Runs every check anew. A CPU may be given a GPU's kernels, so their paths run too."""
        from gpuacc.backends.opencl.selftest import checks

        verdicts_of(self.device.profile).forget_checks()
        failures = {PLAIN: self.run(PLAIN)}
        for test in () if failures[PLAIN] else (self, replace(self, backend="GpuAcc")):
            launchers = offered_launchers(test.backend, self.device.profile)
            offered = {*checks.offered(test.backend, test.profile), *launchers}
            failures |= {path: test.run(path) for path in sorted(offered - failures.keys())}
        return failures

    def run(self, check: str, is_apart: bool = False) -> str | None:
        """Runs a check, and remembers and returns why it failed.

        A process that died in a check may only have been killed, so a helper process repeats it.
        """
        verdicts = verdicts_of(self.device.profile)
        launchers = default_launchers(self.backend, self.device.profile)
        # A launcher's check runs the plain kernels, which then need not be built twice.
        failures = [self.run(path, is_apart) for path in launchers if check == PLAIN]
        is_apart |= _CRASHED in failures  # The plain kernels may be what crashed.
        if not all(failures):
            verdicts.note(check, None)
        elif check in crashing_paths(self.device.profile):
            verdicts.note(check, "this version of the driver's compiler is known to crash on it")
        elif not ((is_apart or verdicts.crashes(check)) and self._run_apart(check)):
            self.run_here(check)
        return verdicts.failures[check]

    def run_here(self, check: str) -> None:
        from gpuacc.backends.opencl.selftest import checks

        verdicts = verdicts_of(self.device.profile)
        try:
            with _LOCK, verdicts.watching([check]):
                failure = checks.run(self.device, self.backend, self.profile, check)
        except DeviceError as error:
            # The cause may pass, as a full disk or a busy device does.
            verdicts.note(check, str(error), lasting=False)
        else:
            verdicts.note(check, failure)

    def _run_apart(self, check: str) -> bool:
        """Has a helper process run a check, and returns whether that gave a verdict."""
        verdicts, status = verdicts_of(self.device.profile), None
        deaths = verdicts.crashes(check)
        if not (command := helper_command(_run_as_helper)):
            if has_crashed := deaths >= _MOST_CRASHES:
                verdicts.note(check, _CRASHED)
            return has_crashed
        command += [str(self.device.index), self.backend, check]
        with suppress(subprocess.TimeoutExpired):
            status = subprocess.run(command, capture_output=True, timeout=_MOST_SECONDS_APART)
        verdicts.read_again()
        # A helper that raised left no note, and this process then meets the error for itself.
        if check not in verdicts.failures and verdicts.crashes(check) > deaths:
            was_stopped = status and status.returncode == -signal.SIGTERM
            verdicts.note(check, _CRASHED, lasting=not was_stopped)
        return check in verdicts.failures


def is_usable(device: Device) -> bool:
    """Whether the device's plain kernels work. If not, `device.problem` says why."""
    if not device.problem and not SelfTest.of(device).passes(PLAIN):
        del device.problem  # It is worked out again, from the new verdict.
    return not device.problem


def try_apart(device: Device) -> None:
    """Has a helper process give an untried device its verdict, since its driver may crash."""
    if not (device.problem or PLAIN in verdicts_of(device.profile).failures or is_trusted()):
        SelfTest.of(device).run(PLAIN, is_apart=True)
        del device.problem


def _run_as_helper() -> None:
    index, backend, check = sys.argv[1:]
    device = devices()[int(index)]
    SelfTest(device, backend, device.profile).run_here(check)
