"""The C extensions. Everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup


def extension(name, folder, **options):
    return Extension(
        name,
        sources=sorted(glob(f"native/{folder}/*.c")),
        depends=sorted(glob(f"native/{folder}/*.h")),
        extra_compile_args=["-O2", "-fvisibility=hidden"],
        **options,
    )


setup(ext_modules=[extension("letgo._capture._heap", "heap")])
