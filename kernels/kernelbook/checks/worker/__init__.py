"""A child process for calls that may kill their CUDA context, crash or hang.

The audit runs the reader's kernel in one. This folder's other modules are the code that it runs there.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from kernelbook.checks.worker import pickling
from kernelbook.runtime.text import printable

# Not multiprocessing's spawn, which would run the caller's script again. The path goes first, so that the
# worker imports what the caller would.
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
# The watchdog leads the worker's process group. Its input closes when the caller ends, for whatever reason,
# and it then kills the group. A thread in the worker would not do: a hung kernel can hold the GIL.
_WATCHDOG = ["/bin/sh", "-c", "read _; kill -s KILL 0"]
_SETUP_SECONDS = 300
_LOG_TAIL_BYTES = 400


class WorkerDiedError(Exception):
    """The process ended during a call."""


class Worker:
    """Runs `task(state, *args)` in a process whose `state` is `setup()`. It starts again after a death."""

    def __init__(self, setup: Callable[[], Any]) -> None:
        self._setup = pickling.dumps(setup)
        self._running: contextlib.ExitStack | None = None

    def call(self, task: Callable[..., Any], *args: Any, timeout: float) -> Any:
        """The task's result. Its exception becomes a `RuntimeError`; a hang, a `TimeoutError`."""
        self.start()
        return self._exchange(pickling.dumps((task, args)), timeout)

    def start(self) -> None:
        if self._running:
            return
        self._running = contextlib.ExitStack()
        self._log = self._running.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        watchdog = subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0)
        self._running.enter_context(watchdog)
        ours, theirs = Pipe()
        self._connection = self._running.enter_context(ours)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                process_group=watchdog.pid,
            )
        self._running.callback(_end_group, watchdog.pid, self._process)
        self._exchange(self._setup, _SETUP_SECONDS)

    def close(self) -> None:
        if self._running:
            self._running.close()
            self._running = None

    def _exchange(self, request: bytes, timeout: float) -> Any:
        try:
            self._connection.send_bytes(request)
            reply = self._connection.recv_bytes() if self._connection.poll(timeout) else None
        except (EOFError, ConnectionError):
            cause = self._cause_of_death()
            self.close()
            raise WorkerDiedError(cause) from None
        if reply is None:
            self.close()
            raise TimeoutError(f"no answer after {timeout:g} s")
        succeeded, value = pickle.loads(reply)
        if succeeded:
            return value
        raise value

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return printable(f"{cause}. {self._log.read().decode(errors='replace')}".strip())


def _end_group(group: int, process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)  # the group, because an emulator may be running under it
    process.kill()  # in case it left the group
    process.wait()


def serve(handle: int) -> None:
    """The child's main loop. The first request is the setup function, and each later one is a task."""
    os.set_inheritable(handle, False)  # or a child of the task's would keep the pipe open after our death
    connection = Connection(handle)
    state: list[Any] = []
    while True:
        request = connection.recv_bytes()
        try:
            if state:
                task, args = pickling.loads(request)
                reply = True, task(state[0], *args)
            else:
                state.append(pickling.loads(request)())
                reply = True, None
        except Exception as error:
            failure = RuntimeError(printable(f"{type(error).__name__}: {error}"))
            failure.add_note(printable(traceback.format_exc()))
            reply = False, failure
        connection.send_bytes(pickle.dumps(reply))
