"""The command line behind `make stale`, `make record` and `make chapters`.

`stale` lists the GPU measurements and the notebook outputs that are older than their kernels. `record` takes
the measurements again, and `chapters` runs the notebooks and stores their outputs.
"""

import argparse
import contextlib
import sys
import time
import traceback
from pathlib import Path

from kernelbook.checks.worker import Worker
from kernelbook.lessons.kit import catalogue, cells, notebooks, records
from kernelbook.lessons.kit.experiment import Experiment
from kernelbook.lessons.reference import tables
from kernelbook.runtime import gpu

_HANG_SECONDS = 3600


def stale(experiments: dict[str, Experiment]) -> int:
    states = {name: each.state(*each.taught()) for name, each in experiments.items()}
    behind = {name: state for name, state in states.items() if state != "current"}
    for name, state in behind.items():
        print(f"{state:8}{name}")
    print(f"{len(states) - len(behind)} of {len(states)} records are current.")
    return bool(behind)


def stale_outputs() -> int:
    """Some kernels are taught and never timed, so no record would notice a change to them."""
    behind = [path for path in sorted(cells.CHAPTERS.glob("*.ipynb")) if not notebooks.is_current(path)]
    for path in behind:
        print(f"stale   {path.name}: a kernel cell has changed since `make chapters` stored its outputs")
    pages = tables.stale_pages()
    for path in pages:
        print(f"stale   {path.name}: the code has changed since `make chapters` wrote its tables")
    return bool(behind or pages)


def record(experiments: dict[str, Experiment], names: list[str]) -> int:
    """One experiment's failure does not cost the others their turn on the card."""
    failed = []
    behind = (name for name, each in experiments.items() if each.state(*each.taught()) != "current")
    with contextlib.closing(Worker(catalogue.experiments)) as worker:
        for name in names or list(behind):
            start = time.perf_counter()
            try:
                records.write(experiments[name].path, worker.call(_measure, name, timeout=_HANG_SECONDS))
                print(f"recorded {name} in {time.perf_counter() - start:.0f} s", flush=True)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            # A fault ruins a CUDA context, and a profiler slows every launch after it.
            if name in failed or experiments[name].profiles:
                worker.close()
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


def _measure(experiments: dict[str, Experiment], name: str) -> records.Record:
    return experiments[name].measure(*experiments[name].taught())


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m kernelbook.lessons")
    parser.add_argument("command", choices=["stale", "record", "chapters"])
    parser.add_argument("names", nargs="*")
    args = parser.parse_args(argv)
    if args.command == "chapters":
        for path in map(Path, args.names):
            print(f"running {path}", flush=True)
            notebooks.rewrite(path)
        tables.rewrite_pages()
        return 0
    experiments = catalogue.experiments()
    if unknown := [name for name in args.names if name not in experiments]:
        parser.error(f"no experiment is named {unknown[0]}: choose from {', '.join(experiments)}")
    if args.command == "stale":
        named = {name: experiments[name] for name in args.names}
        return stale(named) if named else stale_outputs() | stale(experiments)
    if not gpu.available():
        parser.error("recording needs a GPU")
    return record(experiments, args.names)


if __name__ == "__main__":
    sys.exit(main())
