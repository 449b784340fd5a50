"""NVRTC and the headers must be of one CUDA, whatever else is installed or loaded."""

import subprocess
import sys

import pytest

from kernelbook.runtime.compile import toolkit


def headers(folder, major):
    folder.mkdir(parents=True)
    (folder / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {major}000\n")
    return str(folder)


@pytest.fixture
def find(tmp_path, monkeypatch):
    """The folders for an NVRTC of a major version, where NVIDIA's own search finds CUDA 13's headers."""
    toolkit.preload_nvrtc()  # while the real wheels can be seen
    newest = headers(tmp_path / "cu13/include", 13)
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_header_directory", lambda part: newest)
    monkeypatch.setattr(toolkit, "_in_wheels", lambda pattern: sorted(tmp_path.glob(pattern)))
    monkeypatch.setattr(toolkit, "nvcc_path", lambda: tmp_path / "toolkit/bin/nvcc")

    def folders_for(major):
        monkeypatch.setattr(toolkit, "nvrtc_version", lambda: (major, 0))
        return toolkit.include_folders.__wrapped__()

    return folders_for


def test_nvrtc_gets_the_headers_of_its_own_version(find, tmp_path):
    older = headers(tmp_path / "cuda_runtime/include", 12)
    assert find(12) == (older,)
    assert find(13) == (str(tmp_path / "cu13/include"),)


def test_with_no_such_headers_both_versions_are_named(find):
    with pytest.raises(ImportError, match=r"NVRTC 12 was loaded from /.*are of CUDA 13"):
        find(12)


@pytest.mark.parametrize(("major", "used"), [(13, True), (12, False)])
def test_a_toolkit_of_the_same_version_supplies_what_the_wheels_lack(find, tmp_path, major, used):
    installed = headers(tmp_path / "toolkit/include", major)
    assert (installed in find(13)) == used


def test_without_nvrtc_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(ImportError, match="needs NVRTC, from a CUDA extra"):
        toolkit.nvrtc_bindings()


@pytest.mark.parametrize("first", ["", "from cuda.bindings import nvrtc; nvrtc.nvrtcVersion()"])
def test_fp8_compiles_after_torch_has_loaded_another_nvrtc(first):
    if len(toolkit._in_wheels("*/lib/libnvrtc.so.1?")) < 2:
        pytest.skip("needs the wheels of two CUDAs, as `make test-on-colab` has")
    kernel = "kb.Kernel('#include <cuda_fp8.h>\\n__global__ void k(__nv_fp8_e4m3* x) {}', 'k')"
    script = f"import torch\n{first}\nimport kernelbook as kb\n{kernel}.compile()"
    subprocess.run([sys.executable, "-c", script], check=True)
