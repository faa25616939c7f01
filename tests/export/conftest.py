import sys

import pytest


@pytest.fixture(scope="package", autouse=True)
def _needs_a_posix_toolchain():
    if sys.platform == "win32":
        pytest.skip("these tests build with make, cc and the sanitizers")
