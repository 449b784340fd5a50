"""The search's last stage: the matrix is cut into bands of rows, and each band gets a search of its own."""

import math
from collections.abc import Callable
from dataclasses import replace

from kernelbook.spmv.design import Choice, Design
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.tuning.candidates import CHOSEN, Ideas
from kernelbook.spmv.tuning.divisions import divisions
from kernelbook.spmv.tuning.search import OUT_OF_TIME, Search, log

#: A band's patience is this share of the whole matrix's.
BAND_PATIENCE = 0.3
#: Bands are searched only if, with the rules' choice for each, their time is under this multiple of the best.
WORTH_SEARCHING = 1.05


def explore(
    search: Search, ideas_for: Callable[[Matrix], Ideas], first: Callable[[Search], str] = Search.explore
) -> str:
    """Explore the whole matrix with `first`, then its bands, whose winners together are one more design."""
    began = search.elapsed
    reason = first(search)
    if reason == OUT_OF_TIME or search.best is None:
        return reason
    least_seconds = search.trials.seconds.min() - began  # what a search takes to finish one trial
    if search.seconds_left < least_seconds:  # even looking for cuts takes a pass over the rows
        return reason

    def try_division(name: str, uncut: Design) -> None:
        parts, choices = search.builder.parts(uncut), []
        ideas = [ideas_for(part.matrix) for part in parts]
        if all(CHOSEN in each for each in ideas):
            guesses = tuple(each[CHOSEN][0].choices[0] for each in ideas)
            search.try_others(name, [replace(uncut, choices=guesses)])
            if not search.trials.time_us.iloc[-1] < WORTH_SEARCHING * search.trials.time_us.min():
                return
        for done, part in enumerate(parts):
            band = f"{name}, {done + 1} of {len(parts)}"
            seconds = (search.seconds_left - least_seconds) / (len(parts) - done)
            if not (choice := _best_for(search, part.matrix, ideas[done], band, seconds)):
                return
            choices.append(choice)
        search.try_others(name, [replace(uncut, choices=tuple(choices))])

    try:
        for name, division in divisions(search.matrix).items():
            if search.seconds_left < least_seconds * (len(division.row_cuts) + 2):
                return OUT_OF_TIME
            try_division(name, Design((), *division))
    except MemoryError as error:  # bands take memory of their own; the plan for the whole matrix still stands
        log.warning("skipped the search by bands: %s", error)
    return reason


def _best_for(whole: Search, matrix: Matrix, ideas: Ideas, band: str, seconds: float) -> Choice | None:
    """Search one band, add its trials to those of the `whole` matrix, and return its winner, if any."""
    patience = BAND_PATIENCE * whole.options.patience
    began, now = whole.elapsed, whole.clock.now()
    options = replace(whole.options, seconds=seconds, patience=patience, report=log.debug, started=now)
    search = Search(matrix, ideas, options, whole.clock)
    try:
        search.explore()
    finally:
        tried = search.trials[search.trials.status.isin(["timed", "failed"])]
        # The column `time_us` is only for whole products, so a band's time goes in `band_us`.
        tried = tried.assign(band=band, band_us=tried.time_us, time_us=math.nan, trial=math.nan)
        whole.append(tried.assign(seconds=began + tried.seconds).replace({"status": {"timed": "band"}}))
    if search.best is None:
        return None
    design = search.best.plan.design
    ((template, parameters),) = design.choices
    return Choice(template, parameters | {"sort_part": design.sort or parameters["sort_part"]})
