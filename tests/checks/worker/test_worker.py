import contextlib
import os

import pytest

from kernelbook.checks.worker import Worker, WorkerDiedError


def test_an_exception_or_an_exit_in_a_task_is_reported_and_the_worker_goes_on():
    def exits(state):
        os.write(2, b"last \x1b words")
        os._exit(3)

    with contextlib.closing(Worker(lambda: 6)) as worker:
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            worker.call(lambda state, by: state // by, 0, timeout=60)
        with pytest.raises(WorkerDiedError, match=r"exit status 3\. last \\x1b words"):
            worker.call(exits, timeout=60)
        assert worker.call(lambda state, by: state // by, 2, timeout=60) == 3
