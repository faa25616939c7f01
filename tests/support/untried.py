"""A device that nothing is known of yet."""

from dataclasses import replace

import gpuacc
from tests.support.machine import device_for


def untried_device(monkeypatch, cache, backend="GpuAcc", **claims):
    """Turns the self-test on, with its verdicts in `cache`."""
    real = device_for(backend)  # Drivers settle on their own cache folders before ours moves.
    monkeypatch.setenv("GPUACC_CACHE_DIR", str(cache))
    monkeypatch.delenv("GPUACC_TRUST_DEVICE", raising=False)
    return gpuacc.Device(real.index, replace(real.profile, **claims), real.handle)
