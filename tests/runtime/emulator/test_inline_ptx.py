"""PTX as people write it by hand: its syntax, and the instructions with several results."""

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime import emulator, gpu
from kernelbook.runtime.arrays.transfer import aligned_copy, to_host

T = np.arange(32)
ROW, COLUMN = T // 4, T % 4 * 2
# Each sets %0 from %1, which is the lane. %2 is the address of the lane's 16 bytes of shared memory.
CASES = {
    "add.u32 %0, %1, (1 << 4) + 0x10 * 010 - 6 / 2U;": T + 141,
    ".reg .pred p, q; setp.lt.u32 p|q, %1, 5; selp.u32 %0, 1, 0, q; @ !q add.u32 %0, %0, 7;": np.where(
        T < 5, 7, 1
    ),
    ".reg .pred p<2>; setp.lt.u32 p0, %1, 5; setp.lt.and.u32 p1, %1, 9, !p0; selp.u32 %0, 1, 0, p1;": (T >= 5)
    & (T < 9),
    ".reg.b32 a; mov.u32 a, 1; { .reg .b32 a; mov.u32 a, 2; } add.u32 %0, %1, a;": T + 1,
    ".reg .b32 a; add.cc.u32 a, %1, -16; addc.cc.u32 a, -1, 0; addc.u32 %0, 4, 0;": 4 + (T >= 16),
    ".reg .b32 a; sub.cc.u32 a, %1, 16; subc.u32 %0, 4, 0;": 4 - (T < 16),
    ".reg .b32 a; mad.lo.cc.u32 a, %1, 0x10000000, 0x80000000; madc.hi.u32 %0, %1, 0x10000000, 0;": (T + 8)
    // 16,
    ".reg .f32 f; mov.f32 f, 1.5e1; add.f32 f, f, 0d3ff0000000000000; cvt.rzi.u32.f32 %0, f;": 0 * T + 16,
    ".reg .b8 a, b; mov.b32 {a, _, _, b}, %1; mov.b32 %0, {b, a, b, a};": T * 0x01000100,
    ".reg .pred p; shfl.sync.up.b32 %0|p, %1, 3, 0, -1; @!p mov.u32 %0, 99;": np.where(T < 3, 99, T - 3),
    ".reg .pred p; match.all.sync.b32 %0|p, 7, -1; @p mov.u32 %0, %%lanemask_gt;": 2**32 - (2 << T),
    ".reg .pred p; elect.sync %0|p, -1; @p add.u32 %0, %0, 1;": T == 0,
    "lop3.b32 %0, %1, 12, 1, (0xf0 & 0xcc) | 0xaa;": T & 12 | 1,
    ".reg .b32 i; and.b32 i, %1, 1; both: .branchtargets even, odd; mov.u32 %0, 0; brx.idx i, both;"
    "even: add.u32 %0, %0, 5; odd: add.u32 %0, %0, 1;": 6 - T % 2 * 5,
    "movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;": (ROW % 2 == 0)
    * ((COLUMN * 4 + ROW // 2) * 0x10001 + 0x40000),
    "stmatrix.sync.aligned.m8n8.x1.shared.b16 [%2], {%1}; bar.warp.sync -1;"
    "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%2];": T,
    ".reg .b64 policy; createpolicy.fractional.L2::evict_last.b64 policy, 1.0; griddepcontrol.wait;"
    "mov.u32 %0, %%dynamic_smem_size;": 0 * T + 512,
}


@pytest.mark.parametrize("code", CASES)
def test_it_gives_what_the_manual_says(place, code):
    if place is not aligned_copy and gpu.card().arch < 90:
        pytest.skip("needs sm_90")
    source = f"""__global__ void k(unsigned* y) {{
        extern __shared__ uint4 rows[];
        const unsigned row = __cvta_generic_to_shared(rows + threadIdx.x);
        asm volatile("{{ {code} }}" : "=r"(y[threadIdx.x]) : "r"(threadIdx.x), "r"(row) : "memory");
    }}"""
    y = place(np.zeros(32, np.uint32))
    kb.Kernel(source, "k")(1, 32, (y,), shared_mem=512)
    assert to_host(y).tolist() == CASES[code].astype(int).tolist()


def test_a_matrix_instruction_needs_a_whole_warp():
    source = """__global__ void k(int* y) {
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(y[threadIdx.x]));
    }"""
    with pytest.raises(kb.KernelFault, match="needs all 32 lanes of the warp, and it has 8"):
        kb.Kernel(source, "k")(1, 8, (np.zeros(8, np.int32),))


def test_a_debug_build_runs(place):
    source = """
        struct Pair { char lane; double weight; };
        __device__ double weighed(Pair pair, const int* staged) { return staged[pair.lane] * pair.weight; }
        __global__ void k(double* y) {
          __shared__ int staged[32];
          staged[threadIdx.x] = threadIdx.x;
          __syncthreads();
          atomicAdd(y + threadIdx.x, weighed({char(31 - threadIdx.x), 0.5}, staged));
        }
    """
    y = place(np.zeros(32))
    kb.Kernel(source, "k", ["-G"])(1, 32, (y,))
    assert to_host(y).tolist() == (T[::-1] / 2).tolist()


def test_a_predicate_can_turn_a_copy_into_zeros(place):
    if place is not aligned_copy and gpu.card().arch < 80:
        pytest.skip("needs sm_80")
    source = """__global__ void k(int* y) {
        __shared__ int staged[32];
        asm volatile("{ .reg .pred skip; setp.ge.u32 skip, %2, 5;"
                     "cp.async.ca.shared.global [%0], [%1], 4, skip; cp.async.wait_all; }"
                     :: "r"(unsigned(__cvta_generic_to_shared(staged + threadIdx.x))), "l"(y + threadIdx.x),
                        "r"(threadIdx.x) : "memory");
        y[threadIdx.x] = staged[threadIdx.x] + 1;
    }"""
    y = place(T.astype(np.int32))
    kb.Kernel(source, "k")(1, 32, (y,))
    assert to_host(y).tolist() == (T * (T < 5) + 1).tolist()


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("wgmma.fence.sync.aligned;", r"wgmma \(wgmma.fence.sync.aligned\)"),
        ("call elsewhere, ();", "the function elsewhere"),
        (".reg .b32 r; call elsewhere, (r);", "call"),
        (".reg .v2 .b32 v; mov.b32 v.x, 1;", r"mov\.b32"),
    ],
)
def test_ptx_that_the_emulator_cannot_follow_is_named(code, named):
    class Given:
        name, symbol, options = "k", "k", ()

        def ptx_with_lines(self):
            return f".extern .func elsewhere();\n.entry k() {{ {code} }}"

    with pytest.raises(emulator.UnsupportedInstructionError, match=f"lacks {named}, so k runs only on GPU"):
        emulator.run(Given(), (1, 1, 1), (1, 1, 1), [], [], 0)
