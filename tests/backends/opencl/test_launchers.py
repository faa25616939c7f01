"""A new launcher is one class and one row, and the self-test guards it like any fast path."""

import pytest

import gpuacc
from gpuacc.backends.opencl.runtime import launchers
from gpuacc.devices.verdicts import failed_paths
from gpuacc.layers import Softmax
from tests.support.cases import Cases, assert_close
from tests.support.untried import untried_device


class Flushing(launchers.Launcher):
    fast_path = "flushing"

    def launches(self, queue):
        yield from super().launches(queue)
        queue.flush()


class Forgetful(Flushing):
    def launches(self, queue):
        self._grids = [dispatch.code.work_group for dispatch in self._dispatches]
        yield from super().launches(queue)


@pytest.mark.filterwarnings("ignore::gpuacc.GpuAccWarning")
@pytest.mark.parametrize(("kind", "used"), [(Flushing, Flushing), (Forgetful, launchers.Launcher)])
def test_a_new_launcher_is_used_only_if_it_works(monkeypatch, tmp_path, kind, used):
    monkeypatch.setattr(launchers, "FAST_LAUNCHERS", [kind])
    device = untried_device(monkeypatch, tmp_path)
    t = Cases()
    t.case(Softmax(), t.input((300, 40)))
    model = gpuacc.load(t.net, backends=["GpuAcc"], device=device)
    assert_close(*model.run(t.feeds).values(), *t.expected().values())
    assert type(model.executables[0].launcher) is used
    assert ("flushing" in failed_paths(device.profile)) == (kind is Forgetful)
