// The vector work of conjugate gradients, in two passes an iteration.
//
// The textbook needs a third, because beta waits for the length of the new residual. Here `measure` works that
// length out before the residual exists, and sums it afresh an iteration later, so that no error builds up:
// Chen and Carson's "predict and recompute" (SIAM J. Sci. Comput. 42, 2020).
//
// Vectors are padded with zeros to whole packs. m is the diagonal of the preconditioner, or null. z is m r.
#include "runtime/launch/dependent_launch.cuh"

enum Status { RUNNING, REACHED, OUT_OF_ITERATIONS, NOT_DEFINITE, NOT_FINITE };

// The scalars that one kernel leaves for the next. `_STATE` in iteration.py has the same fields.
struct State {
  double alpha, beta;
  double along_p, along_last;  // this iteration's steps of x: along p, and along p - z, which is beta times the last p
  double owed;                 // a step of x along p - z that has been put off until the next iteration
  double unscale;              // r and p are stored divided by this power of two, so that their squares stay in range
  double goal;                 // the solve stops once r . r is this small
  double sign;                 // of p . A p, which a definite A never changes. 0 before the first iteration
  long long iterations, limit, status;
};

// The workspace of a sum over the whole grid.
struct Totals {
  unsigned arrived;     // the number of blocks that have stored their sums
  double of_blocks[1];  // really one for each block and each sum
};

template <class T> struct alignas(16) Pack {
  static constexpr int width = 16 / sizeof(T);
  T lane[width];
};

template <class T> __device__ Pack<T> diagonal(const Pack<T>* m, int i) {
  if (m) return m[i];
  Pack<T> ones;
  for (T& each : ones.lane) each = 1;
  return ones;
}

template <int N> __device__ void sum_warp(double (&sums)[N]) {
#pragma unroll
  for (int distance = 16; distance; distance /= 2)
    for (double& sum : sums) sum += __shfl_down_sync(~0u, sum, distance);
}

// Thread 0 is left with the block's sums.
template <int N> __device__ void sum_block(double (&sums)[N]) {
  __shared__ double of_warps[N][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  sum_warp(sums);
  if (lane == 0)
    for (int k = 0; k < N; ++k) of_warps[k][warp] = sums[k];
  __syncthreads();
  if (warp) return;
  for (int k = 0; k < N; ++k) sums[k] = lane < blockDim.x / 32 ? of_warps[k][lane] : 0;
  sum_warp(sums);
}

// Sums over the grid, and returns true in the one thread that holds the totals. The block that finishes last adds
// up all the blocks' sums, always in the same order.
template <int N> __device__ bool sum_grid(double (&sums)[N], Totals* totals) {
  __shared__ bool last;
  double* of_blocks = totals->of_blocks;
  sum_block(sums);
  if (gridDim.x == 1) return threadIdx.x == 0;
  if (threadIdx.x == 0) {
    for (int k = 0; k < N; ++k) of_blocks[k * gridDim.x + blockIdx.x] = sums[k];
    __threadfence();
    last = atomicInc(&totals->arrived, gridDim.x - 1) == gridDim.x - 1;  // which also sets it back to 0
    __threadfence();
  }
  __syncthreads();
  if (!last) return false;
  for (double& sum : sums) sum = 0;
  for (int block = threadIdx.x; block < gridDim.x; block += blockDim.x)
    for (int k = 0; k < N; ++k) sums[k] += __ldcg(of_blocks + k * gridDim.x + block);
  sum_block(sums);
  return threadIdx.x == 0;
}

// [decide]
__device__ void decide(State& state, double rr, double rz, double pq, double zq, double qmq) {
  if (rr <= state.goal) state.status = REACHED;
  else if (!isfinite(rr + rz + pq + zq + qmq)) state.status = NOT_FINITE;
  else if (pq == 0 || pq * state.sign < 0) state.status = NOT_DEFINITE;
  else if (state.iterations == state.limit) state.status = OUT_OF_ITERATIONS;
  if (state.status != RUNNING) return;
  ++state.iterations;
  state.sign = pq > 0 ? 1 : -1;
  state.alpha = rz / pq;
  state.beta = fmax(0.0, 1 + state.alpha * (state.alpha * qmq - 2 * zq) / rz);
  // The next p and z will still tell what this p was, so x can sit out every other iteration.
  // That takes a division by beta, which must not be so small as to magnify their rounding.
  const bool put_off = state.owed == 0 && state.beta > 1.0 / 16;
  state.along_p = put_off ? 0 : state.alpha;
  state.along_last = state.owed;
  state.owed = put_off ? state.alpha / state.beta : 0;
}
// [/decide]

// The first pass: every dot product that an iteration needs, given q = A p. If the solve is to stop, it writes the
// status and the number of iterations to `report`, which is pinned host memory.
template <class T>
__global__ void __launch_bounds__(1024) measure(const Pack<T>* r, const Pack<T>* p, const Pack<T>* q, const Pack<T>* m,
                                                int packs, State* state, Totals* totals, long long* report) {
  wait_for_earlier_kernels();
  if (state->status != RUNNING) return;
  double sums[5] = {};
  // Backwards, because the end of q is what the product has left in the cache.
  for (int i = packs - 1 - int(blockIdx.x * blockDim.x + threadIdx.x); i >= 0; i -= gridDim.x * blockDim.x) {
    const Pack<T> rs = r[i], ps = p[i], qs = q[i], ms = diagonal(m, i);
    for (int k = 0; k < Pack<T>::width; ++k) {
      const double r = rs.lane[k], p = ps.lane[k], q = qs.lane[k], m = ms.lane[k], z = m * r;
      sums[0] += r * r, sums[1] += r * z, sums[2] += p * q, sums[3] += z * q, sums[4] += q * (m * q);
    }
  }
  if (!sum_grid(sums, totals)) return;
  State next = *state;
  decide(next, sums[0], sums[1], sums[2], sums[3], sums[4]);
  *state = next;
  if (next.status != RUNNING) report[0] = next.status, report[1] = next.iterations;
}

// The second pass: updates r and p, and x unless its step is put off.
template <class T>
__global__ void advance(Pack<T>* x, Pack<T>* r, Pack<T>* p, const Pack<T>* q, const Pack<T>* m, int packs,
                        const State* state) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  wait_for_earlier_kernels();
  if (i >= packs || state->status != RUNNING) return;
  Pack<T> rs = r[i], ps = p[i];
  const Pack<T> qs = q[i], ms = diagonal(m, i);
  const T alpha = state->alpha, beta = state->beta, unscale = state->unscale;
  const T along_p = state->along_p, along_last = state->along_last;
  if (along_p != 0) {
    Pack<T> xs = x[i];
    for (int k = 0; k < Pack<T>::width; ++k)
      xs.lane[k] += unscale * (along_p * ps.lane[k] + along_last * (ps.lane[k] - ms.lane[k] * rs.lane[k]));
    x[i] = xs;
  }
  for (int k = 0; k < Pack<T>::width; ++k) {
    rs.lane[k] -= alpha * qs.lane[k];
    ps.lane[k] = ms.lane[k] * rs.lane[k] + beta * ps.lane[k];
  }
  r[i] = rs, p[i] = ps;
}

// Writes x, plus any step that has been put off, to `out`, which may be x itself.
template <class T>
__global__ void settle(Pack<T>* out, const Pack<T>* x, const Pack<T>* r, const Pack<T>* p, const Pack<T>* m, int packs,
                       const State* state) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= packs) return;
  Pack<T> xs = x[i];
  if (const T owed = state->owed, unscale = state->unscale; owed != 0) {
    const Pack<T> rs = r[i], ps = p[i], ms = diagonal(m, i);
    for (int k = 0; k < Pack<T>::width; ++k) xs.lane[k] += unscale * (owed * (ps.lane[k] - ms.lane[k] * rs.lane[k]));
  }
  out[i] = xs;
}

// A double's square may overflow or vanish, but not at all three of these scales.
__device__ void add_squares(double* sums, double value, double magnifier) {
  const double large = value * magnifier, small = value * (1 / magnifier);
  sums[0] += large * large, sums[1] += value * value, sums[2] += small * small;
}

// Turns q from A x into b - A x, and sums its squares and b's. It also sums the signs of m's finite entries.
template <class T>
__global__ void __launch_bounds__(1024) subtract(const Pack<T>* b, Pack<T>* q, const Pack<T>* m, int packs, double magnifier,
                                                 Totals* totals, double* report) {
  double sums[7] = {};
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < packs; i += gridDim.x * blockDim.x) {
    Pack<T> qs = q[i];
    const Pack<T> bs = b[i], ms = diagonal(m, i);
    for (int k = 0; k < Pack<T>::width; ++k) {
      qs.lane[k] = bs.lane[k] - qs.lane[k];
      add_squares(sums, qs.lane[k], magnifier);
      add_squares(sums + 3, bs.lane[k], magnifier);
      if (isfinite(ms.lane[k])) sums[6] += (ms.lane[k] > 0) - (ms.lane[k] < 0);
    }
    q[i] = qs;
  }
  if (sum_grid(sums, totals))
    for (int k = 0; k < 7; ++k) report[k] = sums[k];
}
