"""Only a process that died counts as a crash."""

import os

import pytest

from gpuacc.devices.verdicts import Verdicts


def die_watching(path, name):
    if not (child := os.fork()):
        with Verdicts(path).watching([name]):
            os._exit(0)
    os.waitpid(child, 0)


def test_work_in_progress_and_ctrl_c_are_no_crashes(tmp_path):
    path = tmp_path / "verdicts.json"
    with pytest.raises(KeyboardInterrupt), Verdicts(path).watching(["kernel"]):
        assert Verdicts(path).crashes("kernel") == 0
        raise KeyboardInterrupt
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_deaths_add_up_until_the_work_is_done(tmp_path):
    path = tmp_path / "verdicts.json"
    for count in (1, 2):
        die_watching(path, "kernel")
        assert (Verdicts(path).crashes("kernel"), Verdicts(path).crashes("other")) == (count, 0)
    with Verdicts(path).watching(["kernel"]):
        pass
    assert Verdicts(path).crashes("kernel") == 0
