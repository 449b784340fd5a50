"""Running work under torch.profiler, and getting a trace that is fit to publish."""

import json
import os
import tempfile
import warnings
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import pandas as pd
import torch

from kernelbook.profiling.readers.kineto import DEVICE_WORK, LAUNCHES, RANGES
from kernelbook.profiling.readers.reading import parse
from kernelbook.runtime.gpu import synchronize


def quieten() -> None:
    os.environ["KINETO_LOG_LEVEL"] = "6"  # or the profiler logs each start and stop
    warnings.filterwarnings("ignore", ".*Profiler clears events")


def tasks(work: Callable[[], object]) -> pd.DataFrame:
    return parse(_exported(work))


def trace(work: Callable[[], object]) -> bytes:
    """The trace of `work()`, on the GPU too if there is one."""
    return scrub(_exported(work))


def _exported(work: Callable[[], object]) -> bytes:
    synchronize()
    with torch.profiler.profile(record_shapes=True) as profile:
        work()
        synchronize()
    return _contents(profile)


def trace_of_steps(step: Callable[[], object], count: int) -> bytes:
    return scrub(_contents(profile_steps(step, count)))


def profile_steps(step: Callable[[], object], count: int) -> torch.profiler.profile:
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=count, repeat=1)
    with torch.profiler.profile(record_shapes=True, schedule=schedule) as profile:
        for _ in range(1 + count):
            step()
            synchronize()  # as a server would, to send its answer
            profile.step()
    return profile


def _contents(profile: torch.profiler.profile) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        profile.export_chrome_trace(str(path))
        return path.read_bytes()


def require_kernels(trace: bytes, launched: int) -> None:
    """A profiler that cannot reach the GPU gives the host's ranges instead, and no error."""
    if (seen := (parse(trace).core == "GPU").sum()) < launched:
        raise RuntimeError(f"torch.profiler saw {seen} of {launched} launches on the GPU")


def scrub(exported: bytes) -> bytes:
    """Only the ops, launches and GPU work, timed from the first: no host name, and no paths."""
    listed = json.loads(exported, parse_float=Decimal)["traceEvents"]
    events = [event for event in listed if event.get("cat") in DEVICE_WORK + LAUNCHES + RANGES]
    origin = min((event["ts"] for event in events), default=0)
    kept = [event | {"ts": event["ts"] - origin} for event in events]
    return json.dumps({"traceEvents": kept}, default=float).encode()
