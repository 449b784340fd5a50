"""What is installed, and which CUDA suits it, found without importing CuPy or torch.

A downloaded notebook's first cell holds a copy of this file, so it imports nothing of Kernelbook's.
"""

import ctypes
import importlib.metadata
import importlib.util
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement

CUDA_MAJORS = (13, 12)
_CUPY_BUILDS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
_MAJOR_ATTRIBUTE, _MINOR_ATTRIBUTE = 75, 76  # the driver's numbers for a card's compute capability


def installed(name: str) -> importlib.metadata.Distribution | None:
    return next(iter(importlib.metadata.distributions(name=name)), None)


def cupy_builds() -> tuple[str, ...]:
    """The installed CuPys. Two break each other, as they share a folder. Plain `cupy` is conda's."""
    return tuple(name for name in _CUPY_BUILDS if installed(name))


def requirements(package: importlib.metadata.Distribution, extras: Iterable[str]) -> list[Requirement]:
    """What a package needs here, with those extras. A plain `cupy` stands for any build."""
    stood_for = _CUPY_BUILDS if cupy_builds() == ("cupy",) else ()
    needs = []
    for need in map(Requirement, package.requires or []):
        wanted = not need.marker or any(need.marker.evaluate({"extra": each}) for each in ("", *extras))
        need.marker = None
        if wanted and need.name not in stood_for:
            needs.append(need)
    return needs


def is_met(need: Requirement) -> bool:
    package = installed(need.name)
    if package is None or not need.specifier.contains(package.version, prereleases=True):
        return False
    plain = requirements(package, ())
    return all(is_met(each) for each in requirements(package, need.extras) if each not in plain)


def cuda_major() -> int:
    """The major version of CUDA to install for. The driver decides only if no installed package does."""
    major = cuda_of_packages() or ask_driver()[0]
    return major if major in CUDA_MAJORS else CUDA_MAJORS[0]


def cuda_of_packages() -> int | None:
    """The major version of CUDA that torch was built for, since it pins the toolkit, or else CuPy."""
    return next((major for ask in (_cuda_of_torch, _cuda_of_cupy) if (major := ask()) in CUDA_MAJORS), None)


def _cuda_of_torch() -> int | None:
    torch = installed("torch")
    facts = torch and Path(str(torch.locate_file("torch/version.py")))
    found = facts and facts.exists() and re.search(r"^cuda\b.*= ['\"](\d+)", facts.read_text(), re.MULTILINE)
    return int(found[1]) if found else None


def _cuda_of_cupy() -> int | None:
    builds = cupy_builds()
    if builds == ("cupy",):
        script = "import cupy; print(cupy.cuda.driver.get_build_version() // 1000)"
        said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip()
        return int(said) if said.isdigit() else None
    return int(builds[0].removeprefix("cupy-cuda").removesuffix("x")) if len(builds) == 1 else None


def ask_driver() -> tuple[int | None, tuple[str, int] | None]:
    """The newest major version of CUDA that the driver supports, and its first card's name and arch."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None, None
    version, device, major, minor = (ctypes.c_int() for _ in range(4))
    cuda.cuDriverGetVersion(ctypes.byref(version))
    if cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), 0):
        return version.value // 1000, None
    name = ctypes.create_string_buffer(256)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR_ATTRIBUTE, device)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR_ATTRIBUTE, device)
    return version.value // 1000, (name.value.decode(), 10 * major.value + minor.value)


def pip_command(verb: str, *arguments: object) -> list[str]:
    """The command that changes this very environment. One that uv made has no pip."""
    if importlib.util.find_spec("pip") is None and shutil.which("uv"):
        return ["uv", "pip", verb, "--python", sys.executable, *map(str, arguments)]
    consent = ["--yes"] if verb == "uninstall" else []
    return [sys.executable, "-m", "pip", verb, *consent, *map(str, arguments)]
