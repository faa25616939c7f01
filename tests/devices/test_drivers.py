"""Why there is no device, on made-up Linux systems."""

import os
import platform
import sys
from pathlib import Path

import pytest

from gpuacc.devices import drivers
from tests.support.machine import missing, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the causes are Linux's")
MALI = "usr/lib/aarch64-linux-gnu/libmali.so.1"


@pytest.fixture
def system(tmp_path, monkeypatch):
    monkeypatch.setattr(drivers, "ROOT", tmp_path)
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path / "python"))
    monkeypatch.setattr(os, "environ", {})

    def add(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return add


def problems():
    return "\n".join(drivers.driver_problems(has_device=False, has_gpu=False))


def test_no_icd_file(system, tmp_path):
    assert problems() == f"there is no .icd file in {tmp_path}/etc/OpenCL/vendors"


def test_an_icd_file_whose_library_is_missing(system):
    system("etc/OpenCL/vendors/fine.icd", "libm.so.6\n")
    system("etc/OpenCL/vendors/gone.icd", "/opt/gone/libgone.so\n")
    assert "gone.icd names the library '/opt/gone/libgone.so', which cannot be" in problems()
    assert "fine.icd" not in problems()


def test_no_permission_on_the_render_node(system, monkeypatch):
    system("dev/dri/renderD128", "")
    assert "no permission" not in problems()
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(Path, "group", lambda _: "render")
    assert "renderD128: run `sudo usermod -aG render $USER`" in problems()


@pytest.mark.parametrize(
    ("release", "vendor", "advice"),
    [
        ({"ID": "ubuntu", "ID_LIKE": "debian"}, "0x8086", "apt install intel-opencl-icd"),
        ({"ID": "arch"}, "0x10de", "pacman -S opencl-nvidia"),
        ({"ID": "fedora"}, "0x1234", "dnf install pocl"),
    ],
)
def test_advice_follows_the_distribution_and_the_gpu(system, monkeypatch, release, vendor, advice):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    system("sys/class/drm/card0/device/vendor", vendor + "\n")
    assert advice in drivers.installation_advice()


def test_a_library_that_no_loader_takes_needs_pyopencl_built_against_it(system):
    library = system("vendor/lib64/libOpenCL.so", "clGetPlatformIDs")
    with drivers.unlisted_driver_adopted():
        assert "OCL_ICD_VENDORS" not in os.environ
    assert f"CL_LIBNAME={library} PYOPENCL_PRETEND_CL_VERSION=1.2 pip install" in problems()


def test_a_listed_library_is_not_adopted_twice(system):
    library = system(MALI, "clGetPlatformIDs clIcdGetPlatformIDsKHR")
    system("etc/OpenCL/vendors/arm.icd", str(library))
    with drivers.unlisted_driver_adopted():
        assert "OCL_ICD_VENDORS" not in os.environ


def test_an_adopted_library_hides_no_other_driver_and_leaves_no_trace(system):
    library = system(MALI, "clGetPlatformIDs clIcdGetPlatformIDsKHR")
    system("etc/OpenCL/vendors/pocl.icd", "libpocl.so.2\n")
    with drivers.unlisted_driver_adopted():
        folder = Path(os.environ["OCL_ICD_VENDORS"])
        assert {path.read_text() for path in folder.iterdir()} == {"libpocl.so.2\n", f"{library}\n"}
    assert not ("OCL_ICD_VENDORS" in os.environ or folder.exists())


def test_rusticl_needs_to_be_told_of_a_gpu(system):
    system("etc/OpenCL/vendors/rusticl.icd", "libRusticlOpenCL.so.1\n")
    assert "RUSTICL_ENABLE" not in problems()
    system("dev/dri/renderD128", "")
    assert "RUSTICL_ENABLE" in problems()


def test_the_loader_is_pointed_to_a_library_with_no_icd_file(tmp_path):
    """Oclgrind plays the part of the Mali library."""
    library = next(Path("/usr/lib").glob("oclgrind/liboclgrind-rt-icd.so"), None)
    (tmp_path / MALI).parent.mkdir(parents=True)
    (tmp_path / MALI).symlink_to(library or missing("Oclgrind is not installed"))
    script = (
        "import sys, pathlib, gpuacc; from gpuacc.devices import drivers;"
        "drivers.ROOT = pathlib.Path(sys.argv[1]); print([d.name for d in gpuacc.devices()])"
    )
    hidden = {"OPENCL_VENDOR_PATH": str(tmp_path / "none"), "OCL_ICD_VENDORS": ""}
    assert "Oclgrind" in python("-c", script, tmp_path, **hidden).stdout
    assert "Oclgrind" not in python("-c", script, tmp_path / "bare", **hidden).stdout


def test_a_library_that_is_older_than_pyopencl():
    for message in ("undefined symbol: clSetProgramReleaseCallback", 'locate symbol "clSVMFree"'):
        assert "PYOPENCL_PRETEND_CL_VERSION=1.2" in drivers.loader_problem(ImportError(message))


def test_no_loader(tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise ImportError('libOpenCL.so.1: no such file')")
    done = python("-m", "gpuacc", "devices", "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "[]\n")
    assert "the OpenCL loader is missing (libOpenCL.so.1" in done.stderr
