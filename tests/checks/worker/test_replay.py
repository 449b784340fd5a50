"""With a card, launches are repeated on the emulator."""

import numpy as np
import pytest

import kernelbook as kb

pytestmark = pytest.mark.gpu

SOURCE = """
__global__ void through_a_table(const unsigned long long* table, float* y, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = ((const float*)table[0])[i];
}
__global__ void reads_too_far(const float* x, float* y, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i + 1] == 12345.0f ? 0 : x[i];
}
"""
OWN = {"reference": np.positive, "cases": [(np.arange(70, dtype=np.float32),)], "strided": False}


def test_a_stray_read_that_the_card_survives_is_found():
    kernel = kb.Kernel(SOURCE, "reads_too_far")
    report = kb.audit(lambda x, out: kernel(1, 32, (x, out, x.size)), **OWN)
    assert [(failure.check, failure.fault) for failure in report.failures] == [("races", "illegal access")]


def test_a_table_of_pointers_is_not_replayed():
    kernel = kb.Kernel(SOURCE, "through_a_table")

    def run(x, out):
        import cupy

        kernel(1, 32, (cupy.full(1, x.data.ptr, np.uint64), out, x.size))

    report = kb.audit(run, **OWN)
    assert report.passed, report
    assert "GPU addresses" in report.not_made["races"]
