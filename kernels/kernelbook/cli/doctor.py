"""`kernelbook doctor`: what works on this machine, and how to mend the rest."""

import contextlib
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelbook.elementwise.add_n.function import add_n
from kernelbook.elementwise.hardshrink.function import hardshrink
from kernelbook.elementwise.tanh.function import tanh
from kernelbook.runtime import environment
from kernelbook.runtime.arrays.transfer import aligned_copy, to_device, to_host
from kernelbook.runtime.compile import toolkit
from kernelbook.runtime.launch.kernel import Kernel

OLDEST_ARCH = 75

_FIRST_DRIVER = {12: 525, 13: 580}  # for each major version of CUDA
_CUDA_LIBRARY = re.compile(
    r" (/.*/lib(cuda|cudart|nvrtc|nvvm|nvJitLink|cublas|cusparse)\.so[.\d]*)$", re.MULTILINE
)


class Finding(NamedTuple):
    topic: str
    state: str
    cure: str = ""  # how to mend it, and empty if all is well
    optional: bool = False  # what is installed can do without it


@dataclass(frozen=True)
class Machine:
    driver: int | None  # the newest major version of CUDA that it supports
    card: tuple[str, int] | None  # name and architecture
    nvrtc: int | None  # the major version of the one that loads
    cupy: tuple[str, ...]  # the installed distributions
    gxx: bool
    cuda: int  # the major version whose extra suits what is installed
    lacking: tuple[str, ...]  # that extra's requirements that are not met

    @classmethod
    def probe(cls) -> "Machine":
        try:
            nvrtc = toolkit.nvrtc_version()[0]
        except ImportError:
            nvrtc = None
        # A stray NVRTC may be the one that loads, so it decides only where neither torch nor CuPy does.
        cuda = environment.cuda_of_packages() or nvrtc or environment.cuda_major()
        ours = environment.installed("kernelbook")
        needs = environment.requirements(ours, [f"cuda{cuda}"]) if ours else []
        lacking = tuple(str(need) for need in needs if not environment.is_met(need))
        gxx = shutil.which("g++") is not None
        return cls(*environment.ask_driver(), nvrtc, environment.cupy_builds(), gxx, cuda, lacking)


def diagnose(machine: Machine) -> Iterator[Finding]:
    """With no CUDA extra the library still works on the CPU, so then what is missing is only advice."""
    packages = list(_packages(machine))
    has_extra = not any(finding.optional for finding in packages)
    gxx = (
        ("found", "")
        if machine.gxx
        else ("missing", "the emulator, and so every chapter, needs it: apt install g++")
    )
    for finding in (*_hardware(machine), *packages, Finding("g++", *gxx)):
        clash = finding.topic == "CuPy" and len(machine.cupy) > 1
        yield finding if has_extra or clash else finding._replace(optional=True)


def _hardware(machine: Machine) -> Iterator[Finding]:
    """A cubin runs on any driver of its own major version or later, so minor versions do not matter."""
    if machine.driver is None:
        cure = "if there is an NVIDIA card, install its driver, or start the container with --gpus all"
        yield Finding("driver", "none found, so everything runs on the CPU", cure, optional=True)
    elif machine.driver < machine.cuda:
        cure = f"upgrade the driver to {_FIRST_DRIVER.get(machine.cuda, 'the latest')} or later"
        if machine.driver in _FIRST_DRIVER:
            cure += f", or install Kernelbook with its cuda{machine.driver} extra in a new environment"
        state = f"supports CUDA {machine.driver}, older than the toolkit's {machine.cuda}"
        yield Finding("driver", state, cure)
    else:
        yield Finding("driver", f"supports CUDA {machine.driver}")

    if machine.card and machine.card[1] < OLDEST_ARCH:
        cure = (
            f"use a card of sm_{OLDEST_ARCH} (a T4) or newer, or set CUDA_VISIBLE_DEVICES= to run on the CPU"
        )
        yield Finding("card", "{} (sm_{}) is too old".format(*machine.card), cure)
    elif machine.card:
        yield Finding("card", "{} (sm_{})".format(*machine.card))
    elif machine.driver:
        yield Finding("card", "the driver sees none", "check nvidia-smi and CUDA_VISIBLE_DEVICES")


def _packages(machine: Machine) -> Iterator[Finding]:
    """CuPy, the CUDA extra and NVRTC. No advice names Kernelbook itself, which pip would seek on PyPI."""
    wanted, lacking = f"cupy-cuda{machine.cuda}x", machine.lacking
    if machine.cupy in ((wanted,), ("cupy",)):
        yield Finding("CuPy", machine.cupy[0])
    elif machine.cupy:
        state = f"found {' and '.join(machine.cupy)}, and CUDA {machine.cuda} needs {wanted} alone"
        build = next((need for need in lacking if need.startswith(wanted)), wanted)
        yield Finding("CuPy", state, f"{_pip('uninstall', *machine.cupy)} && {_pip('install', build)}")
        lacking = tuple(need for need in lacking if need != build)

    if lacking:
        state = f"{'incomplete' if machine.nvrtc else 'not installed'}: kernels, listings and SpMV use it"
        yield Finding(f"cuda{machine.cuda} extra", state, _pip("install", *lacking), optional=True)
    if machine.nvrtc and machine.nvrtc != machine.cuda:
        state = f"CUDA {machine.nvrtc}'s was loaded, and torch or CuPy is for CUDA {machine.cuda}"
        stray = "nvidia-cuda-nvrtc-cu12" if machine.nvrtc == 12 else "nvidia-cuda-nvrtc"
        cure = f"install the cuda{machine.cuda} extra, and if this stays: {_pip('uninstall', stray)}"
        yield Finding("NVRTC", state, cure)
    elif machine.nvrtc:
        yield Finding("NVRTC", f"CUDA {machine.nvrtc}")
    elif not lacking:
        cure = f"install Kernelbook with its cuda{machine.cuda} extra in a new environment"
        yield Finding("NVRTC", "does not load", cure)


def _pip(verb: str, *packages: str) -> str:
    return shlex.join(environment.pip_command(verb, *packages))


def run() -> bool:
    """Print each finding. True unless something that is installed does not work."""
    machine = Machine.probe()
    findings = list(diagnose(machine))
    findings += [_try("library on the CPU", _on_the_host), *_kernel_trials(machine, findings)]
    for topic, state, cure, optional in findings:
        mark = "ok" if not cure else "--" if optional else "!!"
        print(f"{mark}  {topic:<20}{state}" + (cure and f"\n{'':24}To mend: {cure}"))
    if machine.nvrtc:
        print("\nIn use:", *(f"    {name:<20}{place}" for name, place in _files_in_use()), sep="\n")
    return all(finding.optional or not finding.cure for finding in findings)


def _files_in_use() -> Iterator[tuple[str, str]]:
    """What the trials really loaded, which need not be what is installed where two CUDAs lie side by side."""
    yield "NVRTC {}.{}".format(*toolkit.nvrtc_version()), toolkit.nvrtc_path()
    with contextlib.suppress(ImportError):  # the trials have reported it
        yield from (("headers", folder) for folder in toolkit.include_folders())
    yield "nvcc", str(toolkit.nvcc_path() or "none, so a .cu file cannot hold host code")
    with contextlib.suppress(OSError):
        mapped = _CUDA_LIBRARY.findall(Path("/proc/self/maps").read_text(errors="replace"))
        yield from sorted({(name, path) for path, name in mapped if path != toolkit.nvrtc_path()})


def _kernel_trials(machine: Machine, findings: list[Finding]) -> Iterator[Finding]:
    """The versions can all agree and something still fail, so try whatever has no known obstacle."""
    if not machine.nvrtc:
        return
    amiss = {finding.topic for finding in findings if finding.cure}
    trials = {"CUDA C++ listings": lambda: _in_cuda().sass, "Numba listings": lambda: _in_numba().sass}
    if machine.gxx:
        trials["emulator"] = lambda: _launch(_in_cuda, aligned_copy)
    if machine.gxx and toolkit.nvcc_path():
        trials["whole .cu files"] = lambda: _in_cuda(host_code="int main() {}").sass
    if machine.cupy and not amiss & {"driver", "card", "CuPy"}:
        trials["CUDA C++ on the GPU"] = lambda: _launch(_in_cuda, to_device)
        trials["Numba on the GPU"] = lambda: _launch(_in_numba, to_device)
    for topic, attempt in trials.items():
        finding = _try(topic, attempt)
        if finding.cure and machine.lacking:
            finding = Finding(topic, "does not work yet", "run the command above", optional=True)
        yield finding


def _try(topic: str, attempt: Callable[[], Any]) -> Finding:
    try:
        attempt()
    except Exception as error:
        return Finding(topic, f"{type(error).__name__}: {error}", "see the book's troubleshooting page")
    return Finding(topic, "works")


def _on_the_host() -> None:
    x = np.array([0.25, 2], np.float32)
    np.testing.assert_allclose(tanh(add_n([x, hardshrink(x)])), np.tanh([0.25, 4]), rtol=1e-6)


def _launch(make: Callable[[], Any], place: Callable[[np.ndarray], Any]) -> None:
    x = place(np.array([0.25, 2], np.float32))
    make()(1, 2, (x,))
    if to_host(x).tolist() != [0.5, 4]:
        raise RuntimeError(f"a test kernel gave {to_host(x)}")


def _in_cuda(host_code: str = "") -> Kernel:
    """cuda_fp8.h fails where NVRTC and the headers are of different versions, as cuda_fp16.h does not."""
    source = "#include <cuda_fp8.h>\n__global__ void twice(float* x) { x[threadIdx.x] *= 2; }"
    return Kernel(source + host_code, "twice")


def _in_numba() -> Any:
    # Imported here, so that a missing numba-cuda is a finding and not a traceback.
    from kernelbook.runtime.launch.numba_kernel import NumbaKernel
    from kernelbook.runtime.numba_cuda import cuda

    def twice(x: Any) -> None:
        x[cuda.threadIdx.x] *= 2

    return NumbaKernel(cuda.jit(twice), [np.zeros(2, np.float32)])
