"""The tensor cores' instructions as kernels that show each lane's registers. Inputs are small whole numbers,
so the order of adding does not matter."""

import numpy as np

import kernelbook as kb
from kernelbook.runtime.arrays.dtypes import bfloat16
from kernelbook.runtime.arrays.transfer import to_host

DTYPES = {"f16": np.float16, "bf16": bfloat16, "tf32": np.float32, "f32": np.float32, "f64": np.float64}
BITS = {
    "f16": 16,
    "bf16": 16,
    "tf32": 32,
    "f32": 32,
    "s32": 32,
    "f64": 64,
    "s8": 8,
    "u8": 8,
    "s4": 4,
    "u4": 4,
    "b1": 1,
}
# A shape, the inputs' type, and the accumulator's.
MMA = [
    *(((16, 8, k), "f16", sums) for k in (8, 16) for sums in ("f16", "f32")),
    *(((16, 8, k), "bf16", "f32") for k in (8, 16)),
    *(((16, 8, k), "tf32", "f32") for k in (4, 8)),
    *((shape, "f64", "f64") for shape in ((8, 8, 4), (16, 8, 4), (16, 8, 8), (16, 8, 16))),
    *((shape, each, "s32") for shape in ((8, 8, 16), (16, 8, 16), (16, 8, 32)) for each in ("s8", "u8")),
    *((shape, "s4", "s32") for shape in ((8, 8, 32), (16, 8, 32), (16, 8, 64))),
    *((shape, "b1", "s32") for shape in ((8, 8, 128), (16, 8, 128), (16, 8, 256))),
    *(((8, 8, 4), "f16", sums) for sums in ("f16", "f32")),
]
WMMA = [
    *(
        (shape, *types)
        for shape in ((16, 16, 16), (32, 8, 16), (8, 32, 16))
        for types in (("f16", "f32"), ("f16", "f16"), ("bf16", "f32"), ("s8", "s32"))
    ),
    ((16, 16, 8), "tf32", "f32"),
    ((8, 8, 4), "f64", "f64"),
]
C_TYPES = {"f16": "__half", "bf16": "__nv_bfloat16", "s8": "signed char", "s32": "int", "f64": "double"}


def numbers(random, type_name, count):
    """`count` bytes of small whole numbers."""
    if type_name not in DTYPES:
        return random.integers(0, 256, count, np.uint8)
    return random.integers(-8, 9, count).astype(DTYPES[type_name]).view(np.uint8)[:count].copy()


def mma(place):
    """For each form, the registers that it leaves in each lane."""
    random, bodies, inputs, names = np.random.default_rng(0), [], [], []
    for (m, n, k), given, sums in MMA:
        volta = (m, k, given) == (8, 4, "f16")  # four products at once, each by eight lanes
        for layouts in ("row.col", "col.row", "row.row") if volta else ("row.col",):
            word, letter = ("double", "d") if given == "f64" else ("unsigned", "r")
            sizes = (m * k * BITS[given], n * k * BITS[given], m * n * BITS[sums])
            a, b, c = (size * (4 if volta else 1) // 32 // max(32, BITS[given]) for size in sizes)
            opcode = (
                f"mma.sync.aligned.m{m}n{n}k{k}.{layouts}.{sums}.{given}.{given}.{sums}"
                + ".and.popc" * (given == "b1")
            )
            spans = [range(c), range(c, c + a), range(c + a, c + a + b), range(c)]
            text = ", ".join("{" + ", ".join(f"%{i}" for i in span) + "}" for span in spans)
            outs = ", ".join(f'"+{letter}"(r[2][{i}])' for i in range(c))
            ins = ", ".join(
                f'"{letter}"(r[{which}][{i}])' for which, count in enumerate((a, b)) for i in range(count)
            )
            bodies.append(f"""{{
              {word} r[3][8];
              for (int i = 0; i < 24; ++i)
                r[i / 8][i % 8] = (({word}*)x[{len(names)}][i / 8][threadIdx.x])[i % 8];
              asm volatile("{opcode} {text};" : {outs} : {ins});
              for (int i = 0; i < {c}; ++i) (({word}*)y[{len(names)}][threadIdx.x])[i] = r[2][i];
            }}""")
            inputs.append([numbers(random, each, 32 * 64) for each in (given, given, sums)])
            names.append(opcode)
    source = f"__global__ void k(char (*x)[3][32][64], char (*y)[32][64]) {{ {''.join(bodies)} }}"
    y = place(np.zeros((len(names), 32, 64), np.uint8))
    kb.Kernel(source, "k")(1, 32, (place(np.array(inputs)), y))
    return dict(zip(names, to_host(y), strict=True))


def wmma(place):
    """For each form, which elements each lane's fragments hold, and the product."""
    bodies, names = [], []
    for (m, n, k), given, sums in WMMA:
        for layout in ("row", "col"):
            stored, total = C_TYPES.get(given, "float"), C_TYPES.get(sums, "float")
            element = "precision::tf32" if given == "tf32" else stored
            parameters = f"{m}, {n}, {k}, {element}, {stored}, {total}, {layout}_major"
            bodies.append(f"show<{parameters}>(y[{len(names)}], mem_{layout}_major);")
            names.append(f"m{m}n{n}k{k} {given} {sums} {layout}")
    source = f"""
        #include <cuda_bf16.h>
        #include <mma.h>
        using namespace nvcuda::wmma;
        __shared__ __align__(32) double memory[1024];
        template <class T> __device__ T* filled(int modulus) {{
          __syncwarp();
          for (int i = threadIdx.x; i < 1024; i += 32) ((T*)memory)[i] = T(float(i % modulus));
          __syncwarp();
          return (T*)memory;
        }}
        template <class F> __device__ void list(const F& f, float* y) {{
          for (int i = 0; i < f.num_elements; ++i) y[i] = float(f.x[i]);
        }}
        template <int M, int N, int K, class E, class T, class S, class Layout>
        __device__ void show(float (*y)[32][16], layout_t layout) {{
          fragment<matrix_a, M, N, K, E, Layout> a;
          fragment<matrix_b, M, N, K, E, Layout> b;
          fragment<accumulator, M, N, K, S> c;
          load_matrix_sync(a, filled<T>(127), 32), load_matrix_sync(b, filled<T>(127), 32);
          load_matrix_sync(c, filled<S>(127), 32, layout);
          list(a, y[0][threadIdx.x]), list(b, y[1][threadIdx.x]), list(c, y[2][threadIdx.x]);
          load_matrix_sync(a, filled<T>(5), 32), load_matrix_sync(b, filled<T>(7), 32);
          mma_sync(c, a, b, c);
          store_matrix_sync(filled<S>(1), c, 32, layout);
          __syncwarp();
          for (int i = threadIdx.x; i < 1024; i += 32) ((float*)y[3])[i] = float(((S*)memory)[i]);
        }}
        __global__ void k(float (*y)[5][32][16]) {{ {" ".join(bodies)} }}
    """
    y = place(np.zeros((len(names), 5, 32, 16), np.float32))
    kb.Kernel(source, "k")(1, 32, (y,))
    return dict(zip(names, to_host(y), strict=True))
