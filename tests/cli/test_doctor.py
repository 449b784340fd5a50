import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import kernelbook as kb
from kernelbook import cli
from kernelbook.cli import console, doctor
from kernelbook.cli.doctor import Machine, diagnose
from kernelbook.runtime import environment, gpu

HEALTHY = Machine(13, ("NVIDIA T4", 75), nvrtc=13, cupy=("cupy-cuda13x",), gxx=True, cuda=13, lacking=())
CUPY = "cupy-cuda13x<15,>=14"
NO_EXTRAS = {"nvrtc": None, "cupy": (), "lacking": (CUPY, "cuda-core<1.3")}


def complaints(**changes):
    findings = diagnose(replace(HEALTHY, **changes))
    return {each.topic: f"{each.state}: {each.cure}" for each in findings if each.cure}


def test_healthy_machines_get_no_advice():
    assert complaints() == {}
    assert complaints(nvrtc=12, cuda=12, cupy=("cupy-cuda12x",)) == {}
    assert complaints(cupy=("cupy",)) == {}


@pytest.mark.parametrize(
    ("changes", "topic", "words"),
    [
        ({"driver": None, "card": None}, "driver", ["none found", "install its driver"]),
        ({"driver": 12}, "driver", ["older than the toolkit", "580", "cuda12 extra"]),
        ({"cupy": ("cupy-cuda12x",), "lacking": (CUPY,)}, "CuPy", ["cupy-cuda12x &&", f"'{CUPY}'"]),
        ({"cupy": ("cupy-cuda12x", "cupy-cuda13x")}, "CuPy", ["alone", "cupy-cuda12x cupy-cuda13x &&"]),
        ({"cupy": (), "lacking": (CUPY,)}, "cuda13 extra", ["incomplete", CUPY]),
        (NO_EXTRAS, "cuda13 extra", ["not installed", f"'{CUPY}' 'cuda-core<1.3'"]),
        ({"card": ("Tesla V100", 70)}, "card", ["too old", "sm_75"]),
        ({"card": None}, "card", ["CUDA_VISIBLE_DEVICES"]),
        ({"nvrtc": None}, "NVRTC", ["does not load", "new environment"]),
        ({"nvrtc": 12}, "NVRTC", ["12's was loaded", "for CUDA 13", "nvidia-cuda-nvrtc-cu12"]),
        ({"gxx": False}, "g++", ["apt install g++"]),
    ],
)
def test_each_cause_gets_its_cure(changes, topic, words):
    found = complaints(**changes)
    assert list(found) == [topic]
    assert all(word in found[topic] for word in words)


@pytest.mark.parametrize("hardware", [{}, {"driver": None, "card": None}, {"driver": 11, "gxx": False}])
def test_with_no_extras_it_says_what_works_and_succeeds(hardware, monkeypatch, capsys):
    monkeypatch.setattr(Machine, "probe", lambda: replace(HEALTHY, **NO_EXTRAS, **hardware))
    assert cli.main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "ok  library on the CPU  works" in report
    assert "Error" not in report


def test_two_cupys_are_a_fault_even_with_no_extras():
    machine = replace(HEALTHY, **NO_EXTRAS | {"cupy": ("cupy-cuda12x", "cupy-cuda13x")})
    assert [each.topic for each in diagnose(machine) if each.cure and not each.optional] == ["CuPy"]


def test_what_is_installed_and_broken_is_a_failure(monkeypatch, capsys):
    monkeypatch.setattr(Machine, "probe", lambda: replace(HEALTHY, driver=None, card=None))
    monkeypatch.setattr(doctor, "_in_numba", lambda: 1 / 0)
    assert cli.main(["doctor"]) == 1
    assert "!!  Numba listings      ZeroDivisionError" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("answer", "words"),
    [((None, None), "no driver"), ((13, None), "sees none"), ((13, ("T4", 75)), "CuPy that can use the T4")],
)
def test_needing_a_gpu_names_what_is_in_the_way(answer, words, monkeypatch):
    monkeypatch.setattr(gpu, "available", lambda: False)
    monkeypatch.setattr(environment, "ask_driver", lambda: answer)
    with pytest.raises(kb.NoGPUError, match=words) as raised:
        gpu.require("Timing")
    assert "install" not in str(raised.value)


def test_the_driver_is_asked_directly(tmp_path):
    driver = """
        int cuDriverGetVersion(int* version) { *version = 12040; return 0; }
        int cuInit(unsigned flags) { return 0; }
        int cuDeviceGet(int* device, int index) { *device = 0; return 0; }
        int cuDeviceGetName(char* name, int size, int device) { __builtin_strcpy(name, "Mock"); return 0; }
        int cuDeviceGetAttribute(int* value, int key, int device) { *value = key == 75 ? 6 : 1; return 0; }
    """
    compiler = ["g++", "-xc", "-shared", "-fPIC", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=driver, text=True, check=True)
    ask = [sys.executable, "-c", "from kernelbook.runtime.environment import *; print(ask_driver())"]
    answer = subprocess.check_output(ask, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}, text=True)
    assert answer == "(12, ('Mock', 61))\n"


def test_the_command_passes_where_the_tests_run(capsys):
    assert cli.main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "ok  emulator" in report
    assert "ok  whole .cu files" in report
    (in_use,) = re.findall(r"NVRTC \d+\.\d+ +(/.*)", report)
    assert os.path.realpath(in_use) in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("command", ["spmv", "profile"])
def test_a_missing_file_is_one_line_and_not_a_traceback(command, tmp_path, capsys):
    assert cli.main([command, str(tmp_path / "absent")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"kernelbook {command}: ")
    assert "absent" in line


def test_a_machine_without_nvrtc_is_probed(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    machine = Machine.probe()
    assert machine.nvrtc is None
    assert machine.cuda in environment.CUDA_MAJORS


def test_a_trial_that_gives_a_wrong_result_fails():
    finding = doctor._try("emulator", lambda: doctor._launch(lambda: lambda *launch: None, lambda x: x))
    assert "a test kernel gave" in finding.state


def test_a_trial_that_fails_for_want_of_a_package_is_no_fault(monkeypatch):
    monkeypatch.setattr(doctor, "_in_numba", lambda: 1 / 0)
    machine = replace(HEALTHY, gxx=False, cupy=(), lacking=("numba-cuda",))
    *_, numba = doctor._kernel_trials(machine, [])
    assert numba == ("Numba listings", "does not work yet", "run the command above", True)


def test_a_closed_pipe_is_no_error():
    def write():
        raise BrokenPipeError

    assert console.exit_status("doctor", write) == 0
