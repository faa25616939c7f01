"""The CPU driver that pip installs on Windows is offered to the loader."""

import sys

import pytest

from gpuacc.devices import intel_extra


@pytest.fixture
def library(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(intel_extra, "_registered", lambda: [r"C:\Windows\nvopencl64.dll"])
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    (tmp_path / "Library/bin").mkdir(parents=True)
    return tmp_path / "Library/bin/intelocl64.dll"


def test_it_is_offered_once_it_is_installed(library):
    assert (intel_extra.settings(), intel_extra.problems()) == ({}, [])
    library.touch()
    assert intel_extra.settings() == {"OCL_ICD_FILENAMES": str(library)}
    assert f'Vendors /v "{library}" /t REG_DWORD /d 0' in intel_extra.problems()[0]


def test_the_users_list_stands(library, monkeypatch):
    library.touch()
    monkeypatch.setenv("OCL_ICD_FILENAMES", "other.dll")
    assert intel_extra.settings() == {}


def test_a_registered_copy_is_not_joined_by_a_second(library, monkeypatch):
    library.touch()
    monkeypatch.setattr(intel_extra, "_registered", lambda: [r"C:\Intel\IntelOCL64.dll"])
    assert (intel_extra.settings(), intel_extra.problems()) == ({}, [])
