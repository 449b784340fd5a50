// The timer's own kernels: a copy for peak bandwidth, a delay, and an L2 flush.

// The roof: a thread moves 16 bytes and does nothing else.
__global__ void copy(const uint4* from, uint4* to, long long packs) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < packs) to[i] = from[i];
}

// Spins, and so blocks its stream while Python queues launches behind it. It ends by the clock, so it cannot hang.
__global__ void gate(long long nanoseconds) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < nanoseconds);
}

// Pushes everything else out of L2 by reading zeros. Writing would leave the next kernel dirty lines to flush.
__global__ void evict(uint4* zeros, long long packs) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < packs && zeros[i].x) zeros[i].x = 0;
}
