// Sorts the row numbers of a kb.Rows, stably, in two launches where a radix sort takes a dozen. In each launch,
// a warp finds one entry's place by counting the entries that go before it.

constexpr int CHUNK = 1024;

__device__ int over_warp(int count) {
  for (int distance = 16; distance > 0; distance /= 2) count += __shfl_xor_sync(0xffffffff, count, distance);
  return count;
}

// `chunks` becomes two lines of n: the rows, in order within each chunk, and where each one is stored.
template <class Index>
__global__ void sort_chunks(const Index* index, long long stride, int n, long long* chunks) {
  const int entry = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  if (entry >= n) return;
  const int first = entry / CHUNK * CHUNK;
  const Index row = index[entry * stride];
  int before = 0;
  for (int other = first + lane; other < min(first + CHUNK, n); other += 32)
    before += other < entry ? index[other * stride] <= row : index[other * stride] < row;
  const int place = first + over_warp(before);
  if (lane == 0) chunks[place] = row, chunks[n + place] = entry;
}

// `lookup` becomes the same two lines, in order throughout, and `ends` their first and last columns.
__global__ void merge_chunks(const long long* chunks, int n, long long* lookup, long long* ends) {
  const int entry = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  if (entry >= n) return;
  const long long row = chunks[entry], position = chunks[n + entry];
  int before = 0;
  for (int first = lane * CHUNK; first < n; first += 32 * CHUNK) {
    int low = first;
    for (int high = min(first + CHUNK, n); low < high;) {
      const int middle = (low + high) / 2;
      if (middle < entry ? chunks[middle] <= row : chunks[middle] < row) low = middle + 1;
      else high = middle;
    }
    before += low - first;
  }
  const int place = over_warp(before);
  if (lane == 0) lookup[place] = row, lookup[n + place] = position;
  if (lane < 2 && place == lane * (n - 1)) ends[2 * lane] = row, ends[2 * lane + 1] = position;
}
