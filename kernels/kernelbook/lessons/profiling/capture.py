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

from kernelbook.profiling.reading import parse
from kernelbook.runtime.gpu import synchronize

_KEPT_CATEGORIES = (
    "kernel",
    "gpu_memcpy",
    "gpu_memset",
    "cuda_runtime",
    "cuda_driver",
    "cpu_op",
    "user_annotation",
)


def quieten() -> None:
    """Keep the profiler's log lines and warnings out of the chapter's output."""
    os.environ["KINETO_LOG_LEVEL"] = "6"  # or the profiler logs each start and stop
    warnings.filterwarnings("ignore", ".*Profiler clears events")


def tasks(work: Callable[[], object]) -> pd.DataFrame:
    """Run `work()` under the profiler, and read the trace."""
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
    """Raise unless every launch was timed. A profiler that loses kernels gives no error of its own."""
    on_gpu = parse(trace).query("core == 'GPU'")
    launched = max(launched, len(on_gpu))
    if (seen := on_gpu.duration_us.count()) < launched:
        raise RuntimeError(f"torch.profiler saw {seen} of {launched} launches on the GPU")


def scrub(exported: bytes) -> bytes:
    """Only the ops, launches and GPU work, timed from the first: no host name, and no paths."""
    listed = json.loads(exported, parse_float=Decimal)["traceEvents"]
    events = [event for event in listed if event.get("cat") in _KEPT_CATEGORIES]
    origin = min((event["ts"] for event in events if event["ts"]), default=0)  # 0 is a time that was lost
    kept = [event | {"ts": event["ts"] - origin} for event in events]
    return json.dumps({"traceEvents": kept}, default=float).encode()
