import re
import sys

import pytest

from kernelbook.lessons.kit import cells
from kernelbook.lessons.kit.fingerprints import digest

CELL = '''
import cupy
from numba import cuda
from numba.cuda.extending import intrinsic
import kernelbook as kb

THREADS = 256
raw = cupy.RawKernel(r"""extern "C" __global__ void k(int* x) { *x = 1; }""", "k", ("-DA=1",))
simple = cupy.ElementwiseKernel("T x", "T y", "y = -x")

@cupy.fuse
def fused(x):
    return x + 5

@intrinsic
def load(context, array):
    return 16

@cuda.jit(device=True)
def helper(x):
    return x * 3

@cuda.jit
def total(x, y):
    s = 0
    for i in range(x.size):
        s += helper(x[i]) + load(x)
    y[0] = s

def rung(share):
    def run(x, y, lambd=0.5):
        """Launches."""
        kb.launch(total, x.size // share, THREADS, (x, y))  # a comment
    return run

rungs = {"a": rung(8), "b": raw, "c": lambda x: simple(x) + fused(x)}
'''


def digest_of(cell):
    return digest(cells.run([cell]).rungs)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    y[0] = s", "        y[0] = s"),
        ("x * 3", "x * 4"),
        ("return 16", "return 8"),
        ("@cuda.jit\n", "@cuda.jit(fastmath=True)\n"),
        ("THREADS = 256", "THREADS = 128"),
        ("rung(8)", "rung(4)"),
        ("lambd=0.5", "lambd=0.25"),
        ("*x = 1", "*x = 2"),
        ("-DA=1", "-DA=2"),
        ("y = -x", "y = x"),
        ("x + 5", "x + 6"),
        ("simple(x) +", "simple(x) -"),
        ('"b": raw', '"d": raw'),
    ],
)
def test_a_change_of_meaning_changes_it(old, new):
    assert old in CELL
    assert digest_of(CELL.replace(old, new)) != digest_of(CELL)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another"),
        ("Launches.", "Runs."),
        ("x * 3", "(x*3)"),
        ("{ *x = 1; }", "{\n  *x = 1;  // one\n}"),
        ("THREADS = 256", "\n\nsize = 7\nTHREADS = 256"),
    ],
)
def test_comments_layout_and_other_names_do_not(old, new):
    assert old in CELL
    assert digest_of(CELL.replace(old, new)) == digest_of(CELL)


MORE = """
import dataclasses, enum, functools, types, typing
import cupy, numpy as np, scipy.sparse, torch
from numba import cuda

class Base:
    unroll = 4

class Tuning(Base):
    threads = 256
    def __init__(self, waves): self.waves = waves
    def __call__(self): return super().unroll + 11
    @staticmethod
    def blocks(): return 12
    @property
    def width(self): return 13

@dataclasses.dataclass(slots=True)
class Tile:
    rows: int = 14
    def area(self): return self.rows * 15

class Shape(typing.NamedTuple):
    columns: int
    def padded(self): return 16

class Mode(enum.Enum):
    FAST = 17
    EXACT = 18

def doubled(function):
    @functools.wraps(function)
    def wrapper(): return 19 * function()
    return wrapper

@doubled
def wrapped(): return 1
wrapped.threads = 20

REGISTERS, SIGNATURE = 21, "void(float32[:])"
@cuda.jit(SIGNATURE, max_registers=REGISTERS)
def limited(x): pass
def plain(x): pass

rungs = [
    Tuning(22), Tile(), Shape(23), Mode.FAST, wrapped, limited,
    cuda.jit(plain, launch_bounds=128, opt=True, fastmath={"nnan"}),
    cupy.ReductionKernel("T x", "T y", "x * x", "a + b", "y = a", "0", reduce_type="float"),
    cupy.ElementwiseKernel("float32 x", "float16 y", "y = x", loop_prep="int k = 24"),
    cupy.RawKernel("", "k", backend="nvrtc"),
    cupy.RawModule(code="int i = 25;"),
    types.SimpleNamespace(size=26), {"a": 27}.get, {28, "mixed"}, torch.float16,
    np.array([29, None]), scipy.sparse.eye_array(2000) * 30,
    torch.arange(5000).index_fill(0, torch.tensor(99), 31),
]
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("unroll = 4", "unroll = 8"),
        ("threads = 256", "threads = 128"),
        *((str(number), "77") for number in (*range(11, 20), *range(21, 32))),
        ("threads = 20", "threads = 77"),
        ("Mode.FAST,", "Mode.EXACT,"),
        ("float32[:]", "float64[:]"),
        ("launch_bounds=128", "launch_bounds=64"),
        ("opt=True", "opt=False"),
        ("nnan", "ninf"),
        ("x * x", "x"),
        ("a + b", "max(a, b)"),
        ("y = a", "y = -a"),
        ('"0"', '"1"'),
        ('"float"', '"double"'),
        ("float32 x", "float64 x"),
        ("float32 x", "raw float32 x"),
        ("float16 y", "float32 y"),
        ('"nvrtc"', '"nvcc"'),
        ("torch.float16", "torch.bfloat16"),
    ],
)
def test_so_does_a_change_to_a_class_an_object_or_a_kernels_settings(old, new):
    changed, count = re.subn(rf"(?<!\w){re.escape(old)}(?!\w)", new, MORE)
    assert count == 1
    assert digest_of(changed) != digest_of(MORE)


def test_classes_and_objects_hash_alike_when_made_again():
    assert digest_of(MORE) == digest_of(f"# a comment\n{MORE}")


@pytest.mark.parametrize("made", ["object()", "np.random.default_rng(1)", "iter([1])", "torch.nn.ReLU()"])
def test_an_object_that_cannot_be_hashed_is_an_error(made):
    with pytest.raises(TypeError, match="cannot be hashed"):
        digest_of(f"import numpy as np, torch\nstate = {made}\nrungs = [lambda: state]")


def test_a_function_without_its_source_is_an_error():
    with pytest.raises(ValueError, match="source of <lambda> cannot be found"):
        digest_of("rungs = [eval('lambda: 1')]")


def test_the_readers_own_modules_and_headers_count(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    raw = f"cupy.RawKernel('#include <size.h>', 'k', ('-I{tmp_path}',))"
    digests = set()
    for in_python, in_header in (1, 1), (22, 1), (22, 2):
        (tmp_path / "my_sizes.py").write_text(f"THREADS = {in_python}")
        (tmp_path / "size.h").write_text(f"#define SIZE {in_header}")
        digests.add(digest_of(f"import cupy, my_sizes\nrungs = [lambda: my_sizes.THREADS, {raw}]"))
        del sys.modules["my_sizes"]
    assert len(digests) == 3


@pytest.mark.parametrize("kernel", ["cupy.RawModule(path=file)", "cuda.jit(link=[file])(lambda x: 0)"])
def test_a_file_that_a_kernel_loads_counts(kernel, tmp_path):
    digests = set()
    for version in "12":
        (file := tmp_path / "code.ptx").write_text(version)
        digests.add(digest_of(f"import cupy\nfrom numba import cuda\nfile = '{file}'\nrungs = [{kernel}]"))
    assert len(digests) == 2
