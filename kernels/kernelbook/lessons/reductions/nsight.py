"""Nsight Compute's counters for a few rungs. Run as a module, this is the program that it profiles."""

import io
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import cloudpickle
import pandas as pd

METRICS = (
    "gpu__time_duration.sum",
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
    "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "launch__registers_per_thread",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
)
OPTIONS = ("--clock-control", "none", "--csv", "--page", "raw", "--print-units", "base")

_HANG_SECONDS = 120


def profile(program: Callable[[], object], kernel_name: str) -> pd.DataFrame:
    """Run `program` in a new process: a row of `METRICS` for each launch of a kernel of that name."""
    chosen = "--kernel-name", kernel_name, "--metrics", ",".join(METRICS)
    # The locale decides how ncu writes a number.
    environment = os.environ | {"LC_ALL": "C", "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.pickle")
        path.write_bytes(cloudpickle.dumps(program))
        command = ["ncu", *OPTIONS, *chosen, sys.executable, "-m", __name__, str(path)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=_HANG_SECONDS)
    if done.returncode:
        raise RuntimeError(f"ncu failed:\n{done.stdout}{done.stderr}")
    return parse(done.stdout)


def parse(output: str) -> pd.DataFrame:
    """Read ncu's CSV: a line of names, one of units, and one for each launch, among its own messages."""
    lines = [line for line in output.splitlines() if line.startswith('"')]
    if len(lines) < 3:
        raise ValueError(f"ncu profiled no kernel:\n{output}")
    table = pd.read_csv(io.StringIO("\n".join(lines)), skiprows=[1], thousands=",")
    table = table.reindex(columns=list(METRICS))
    if missing := list(table.columns[table.isna().any()]):
        raise ValueError(f"ncu gave no value for {', '.join(missing)}:\n{output}")
    return table


if __name__ == "__main__":
    pickle.loads(Path(sys.argv[1]).read_bytes())()
