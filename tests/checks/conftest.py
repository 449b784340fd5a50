import itertools

import cloudpickle
import pytest

from kernelbook.checks.inputs import shaped
from kernelbook.checks.spec import AuditSpec
from kernelbook.runtime import gpu


@pytest.fixture(autouse=True)
def the_module_travels_by_value(request):
    """Its functions then reach the worker as a notebook's would."""
    cloudpickle.register_pickle_by_value(request.module)


@pytest.fixture(autouse=True)
def one_thread_in_the_worker(monkeypatch):
    """On small arrays, torch's and NumPy's thread pools only spin."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def only(monkeypatch):
    """Narrows the audit to some of its checks, which keep all their cases. It saves the suite minutes."""
    every_case = AuditSpec.cases

    def narrow(*checks):
        def cases(spec, dtype):
            waiting = set(checks)
            for check, family in itertools.groupby(every_case(spec, dtype), lambda case: case.check):
                yield from family if check in waiting else ()
                if not (waiting := waiting - {check}):
                    return
            pytest.fail(f"the audit has no check named {waiting}")

        monkeypatch.setattr(AuditSpec, "cases", cases)

    return narrow


@pytest.fixture
def skip_without_room():
    """Skips the test if the audit left a check out because the GPU had no room for its arrays."""

    def skip(report, check):
        if "free GPU memory" in report.not_made.get(check, ""):
            pytest.skip("needs more GPU memory")

    return skip


@pytest.fixture
def fewer_sizes(monkeypatch):
    """Every check, but without a GPU only the first few of the large sizes."""
    if not gpu.available():
        monkeypatch.setattr(shaped, "WIDTHS", (1, 2, 9, 33, 257, 1025, 4097, 16_392))
        monkeypatch.setattr(shaped, "MODEL_WIDTHS", (64, 768))
        monkeypatch.setattr(shaped, "HIDDEN_WIDTHS", (64, 768))
        monkeypatch.setattr(shaped, "HEIGHTS", (1, 2, 7, 33))
        monkeypatch.setattr(shaped, "EXTREME_WIDTHS", (37, 1000))
        monkeypatch.setattr(shaped, "WAVES", ((137, 264),))
