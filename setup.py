"""Lists the packages: pyproject.toml cannot both discover them and add two from other folders."""

from setuptools import find_namespace_packages, find_packages, setup

setup(
    packages=[
        *find_packages(include=["gpuacc*"]),
        *(
            f"gpuacc.{name}"
            for name in find_namespace_packages(include=["templates*", "kernels_cl*"])
        ),
    ]
)
