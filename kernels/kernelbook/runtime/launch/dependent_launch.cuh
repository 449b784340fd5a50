#pragma once
// Programmatic dependent launch. From sm_90 on, a kernel that calls this is launched early: its blocks start
// while the kernel before it is finishing. Until the call they may only read what no queued kernel writes.
// Afterwards, read what such a kernel wrote with plain loads: the compiler may move an __ldg above the wait.
__device__ inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; // kernelbook starts this early" ::: "memory");
  // Only now, so that no more than two kernels overlap. A block that ends says as much, and saying it slows
  // the start of other blocks, so only about the last wave does.
  if (blockIdx.x + 1536 >= gridDim.x) asm volatile("griddepcontrol.launch_dependents;");
#endif
}
