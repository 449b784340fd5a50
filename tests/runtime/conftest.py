import pytest

from kernelbook.runtime.arrays.transfer import aligned_copy, to_device


@pytest.fixture(
    params=[aligned_copy, pytest.param(to_device, marks=pytest.mark.gpu)], ids=["emulator", "gpu"]
)
def place(request):
    """The emulator has to agree with the card, so tests that take this run on both."""
    return request.param
