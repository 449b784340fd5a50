// The tensor cores' instructions: mma, wmma, ldmatrix, stmatrix and movmatrix.
//
// Products are summed in fp64 and rounded once. A card sums them with fewer bits, so the last bits can differ.
#include <algorithm>

#include "races.h"

namespace {
enum Role { A, B, ACCUMULATOR };

// Which element of a matrix each lane holds where. A lane's group is its number over 4, and gives it a row of A,
// a column of B and a row of the accumulator. The four lanes of a group share out the other dimension.
// wmma does not promise a layout, and has the one of mma here, repeated over tiles of 16 by 8.
struct Fragment {
  Role role;
  Type type;
  int outer, inner;  // A is m by k, B is n by k, and the accumulator is m by n
  bool transposed = false;

  Fragment(const Instruction& in, Role role, Type type)
      : role(role), type(type), outer(role == B ? in.n : in.m), inner(role == ACCUMULATOR ? in.n : in.k) {
    if (in.m == 8 && in.n == 32) {  // a card computes the transpose of this shape
      transposed = true;
      if (role == ACCUMULATOR) std::swap(outer, inner);
    }
  }

  int elements() const { return outer * inner / LANES; }  // of a lane
  int per_register() const { return std::max(1, 32 / type.bits); }
  int registers() const { return std::max(1, elements() / per_register()); }

  // The element's position in the matrix, counted along `inner` first.
  int position(int lane, int element) const {
    const int run = role == ACCUMULATOR ? 2 : per_register(), piece = element / run, pieces_across = inner / (4 * run);
    const int halves = outer >= 16 && (role == ACCUMULATOR || (role == A) != transposed) ? 2 : 1;
    const int row = lane / 4 + 8 * (piece % halves + halves * (piece / halves / pieces_across));
    const int column = (piece / halves % pieces_across * 4 + lane % 4) * run + element % run;
    return transposed && role == ACCUMULATOR ? column * outer + row : row * inner + column;
  }

  int width() const { return transposed && role == ACCUMULATOR ? outer : inner; }

  u64 get(const Warp& warp, const int* operands, int lane, int element) const {
    return warp[operands[element / per_register()]][lane] >> element % per_register() * type.bits & type.mask();
  }

  void put(Warp& warp, const int* results, int lane, int element, u64 bits) const {
    u64& word = warp.registers[results[element / per_register()]][lane];
    word = (element % per_register() ? word : 0) | (bits & type.mask()) << element % per_register() * type.bits;
  }
};

constexpr int MAX_ELEMENTS = 16 * 256;  // of A in m16n8k256

// All 32 lanes run a matrix instruction together. Returns false while some have yet to arrive.
bool converge(Warp& warp, const Instruction& in, Mask mask) {
  FOR_LANES(lane, warp.at_matrix)
    if (warp.pcs[lane] == warp.pc - 1 && warp.depths[lane] == warp.depth) mask |= 1u << lane;
  if (mask != ALL_LANES) {
    if (mask == warp.live)
      warp.fault(__builtin_ctz(mask), "deadlock",
                 "a matrix instruction%s needs all 32 lanes of the warp, and it has %d",
                 warp.at(in, __builtin_ctz(mask)).c_str(), __builtin_popcount(mask));
    warp.at_matrix |= mask;
    warp.park(mask, warp.pc - 1);
    return false;
  }
  warp.at_matrix = 0, warp.active = ALL_LANES;
  return true;
}

// A matrix gathered from the lanes' registers, and which of its elements were never set.
struct Gathered {
  double values[MAX_ELEMENTS];
  bool unset[MAX_ELEMENTS], unset_rows[32] = {};
  u32 origin = 0;

  Gathered(Warp& warp, const Instruction& in, const Fragment& fragment, const int* operands) {
    for (int i = 0; i < fragment.registers(); ++i) warp.spoil(operands[i], ALL_LANES);
    for (int element = 0; element < fragment.elements(); ++element) {
      const int operand = operands[element / fragment.per_register()];
      if (warp.unset[operand])
        origin = warp.origins[operand] ? warp.origins[operand] : in.site * ORIGINS + FROM_REGISTER;
      for (int lane = 0; lane < LANES; ++lane) {
        const int at = fragment.position(lane, element);
        const u64 bits = fragment.get(warp, operands, lane, element);
        values[at] = fragment.type.is_float() ? float_value(fragment.type, bits) : s64(extend(fragment.type, bits));
        if ((unset[at] = warp.unset[operand] >> lane & 1)) unset_rows[at / fragment.width()] = true;
      }
    }
  }
};

enum Product { MULTIPLY, AND_BITS, XOR_BITS };

void multiply(Warp& warp, const Instruction& in, Mask mask) {
  if (!converge(warp, in, mask)) return;
  // wmma with fp16 inputs names only the accumulators' types, and its inputs always take eight registers.
  constexpr Type F16 = {'f', 16, 1, 5, 10};
  const bool implied = !in.third_type.bits;
  const Fragment a(in, A, implied ? F16 : in.source_type), b(in, B, implied ? F16 : in.third_type);
  const Fragment c(in, ACCUMULATOR, in.last_type), d(in, ACCUMULATOR, in.type);
  const Gathered left(warp, in, a, in.sources), right(warp, in, b, in.sources + (implied ? 8 : a.registers()));
  const Gathered addend(warp, in, c, in.sources + in.source_count - c.registers());
  Mask unset[8] = {};
  for (int element = 0; element < d.elements(); ++element) {
    for (int lane = 0; lane < LANES; ++lane) {
      const int at = d.position(lane, element), row = at / in.n, column = at % in.n;
      const double *x = left.values + row * in.k, *y = right.values + column * in.k;
      double sum = addend.values[at];
      if (in.variant == XOR_BITS)
        for (int k = 0; k < in.k; ++k) sum += x[k] != y[k];
      else if (in.type.bits == 64)
        for (int k = 0; k < in.k; ++k) sum = fma(x[k], y[k], sum);
      else
        for (int k = 0; k < in.k; ++k) sum += x[k] * y[k];
      d.put(warp, in.results, lane, element,
            d.type.is_float()        ? float_bits(d.type, sum)
            : in.has(MOD(satfinite)) ? saturate(d.type, s64(sum))
                                     : s64(sum));
      unset[element / d.per_register()] |= Mask(addend.unset[at] || left.unset_rows[row] || right.unset_rows[column])
                                           << lane;
    }
  }
  for (int i = 0; i < in.result_count; ++i) {
    warp.unset[in.results[i]] = unset[i];
    warp.origins[in.results[i]] = addend.origin ? addend.origin : left.origin ? left.origin : right.origin;
  }
  warp.launch->steps += in.m * in.n * in.k / 8;
  order_lanes(warp, ALL_LANES, false);
}

// Volta's mma.m8n8k4 for fp16: four products at once, each by lanes 4i to 4i + 3 and the four that are 16 further on.
void multiply_by_quad_pairs(Warp& warp, const Instruction& in, Mask mask) {
  if (!converge(warp, in, mask)) return;
  const Fragment inputs(in, A, in.source_type), c(in, ACCUMULATOR, in.last_type), d(in, ACCUMULATOR, in.type);
  auto position = [](Type type, int lane, int i) {
    if (type.bits == 16) return (lane % 4 + lane / 16 * 4) * 8 + i;
    return ((lane & 1) + (i & 2) + lane / 16 * 4) * 8 + (i & 4) + (lane & 2) + (i & 1);
  };
  double factors[2][4][8][4], sums[4][64];
  for (int lane = 0; lane < LANES; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const int which = i / 4, half = lane / 16 * 4;
      const double value = float_value(inputs.type, inputs.get(warp, in.sources, lane, i));
      if (in.column_major[which] == which) factors[which][lane / 4 % 4][half + lane % 4][i % 4] = value;
      else factors[which][lane / 4 % 4][half + i % 4][lane % 4] = value;
      sums[lane / 4 % 4][position(c.type, lane, i)] = float_value(c.type, c.get(warp, in.sources + 4, lane, i));
    }
  }
  for (int lane = 0; lane < LANES; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const int pair = lane / 4 % 4, at = position(d.type, lane, i);
      double sum = sums[pair][at];
      for (int k = 0; k < 4; ++k) sum += factors[0][pair][at / 8][k] * factors[1][pair][at % 8][k];
      d.put(warp, in.results, lane, i, float_bits(d.type, sum));
    }
  }
  warp.launch->steps += 128;
}

// wmma.load and wmma.store. The last source may be the stride, in elements.
void move_fragment(Warp& warp, const Instruction& in, Mask mask) {
  if (!converge(warp, in, mask)) return;
  const bool stores = !in.result_count;
  const Fragment fragment(in, Role(in.variant), in.type);
  const int width = fragment.width(), bits = in.type.bits, operands = 2 + (stores ? fragment.registers() : 0);
  const bool along_width = in.column_major[0] == (fragment.role == B);  // whether that way is contiguous in memory
  warp.require_set(in, in.sources[0], ALL_LANES, "an address");
  for (int i = 2; i < operands; ++i) warp.spoil(in.sources[i], ALL_LANES);
  order_lanes(warp, ALL_LANES, true);
  Mask set[8] = {};
  for (int lane = 0; lane < LANES; ++lane) {
    const s64 stride = in.source_count > operands ? s32(warp.source(in, operands)[lane])
                       : along_width              ? width
                                                  : fragment.outer * fragment.inner / width;
    const u64 start = address_of(warp, in, 0, lane);
    // CUDA asks for 32 bytes and 16, but kernels that run on cards keep only to what a lane's accesses need.
    const u32 alignment =
        along_width ? std::max(4, bits / 8 * (fragment.role == ACCUMULATOR ? 2 : 1)) : std::max(1, bits / 8);
    for (const u64 address : {start, start + stride * bits / 8})
      if (address % alignment) misaligned(warp, in, lane, address, alignment);
    for (int element = 0; element < fragment.elements(); ++element) {
      const int at = fragment.position(lane, element), index = element / fragment.per_register();
      const s64 bit = (along_width ? at / width * stride + at % width : at % width * stride + at / width) * bits;
      const u64 address = start + bit / 8;
      u64 value = 0;
      if (stores) {
        const bool unset = warp.unset[in.sources[2 + index]] >> lane & 1;
        if (unset && window_of(address) <= GLOBALS) warp.unset_fault(in, in.sources[2 + index], lane, "what it stores");
        value = fragment.get(warp, in.sources + 2, lane, element);
        store(warp, in, lane, address, bits / 8, &value, unset);
      } else {
        if (const u32 origin = load(warp, in, lane, address, std::max(1, bits / 8), &value))
          warp.origins[in.results[index]] = origin;
        else set[index] |= 1u << lane;
        fragment.put(warp, in.results, lane, element, value >> bit % 8);
      }
    }
  }
  for (int i = 0; i < in.result_count; ++i) {  // fp16 inputs are repeated to fill their eight registers
    const int original = i % fragment.registers();
    warp.registers[in.results[i]] = warp.registers[in.results[original]];
    warp.unset[in.results[i]] = ~set[original], warp.origins[in.results[i]] = warp.origins[in.results[original]];
  }
  order_lanes(warp, ALL_LANES, true);
}

// Where, in an 8 by 8 matrix, one half of a lane's register belongs.
int place_in_tile(int lane, int half, bool transposed) {
  const int row = lane / 4, column = lane % 4 * 2 + half;
  return transposed ? column * 8 + row : row * 8 + column;
}

// ldmatrix and stmatrix. Each of the first 8, 16 or 32 lanes gives the address of one row of 16 bytes.
void move_tiles(Warp& warp, const Instruction& in, Mask mask) {
  if (!converge(warp, in, mask)) return;
  const int count = in.result_count ? in.result_count : in.source_count - 2;
  warp.require_set(in, in.sources[0], ALL_LANES >> (LANES - 8 * count), "an address");
  u64 addresses[LANES];
  for (int lane = 0; lane < 8 * count; ++lane) addresses[lane] = address_of(warp, in, 0, lane);
  order_lanes(warp, ALL_LANES, true);
  for (int tile = 0; tile < count; ++tile) {
    u16 elements[64];
    u32 origins[8] = {};
    if (in.result_count) {
      for (int row = 0; row < 8; ++row)
        origins[row] = load(warp, in, 8 * tile + row, addresses[8 * tile + row], 16, elements + 8 * row);
      for (int lane = 0; lane < LANES; ++lane) {
        const int low = place_in_tile(lane, 0, in.has(MOD(trans))), high = place_in_tile(lane, 1, in.has(MOD(trans)));
        warp.write(lane, in.results[tile], elements[low] | u32(elements[high]) << 16,
                   origins[low / 8] && origins[high / 8], origins[low / 8]);
      }
    } else {
      warp.spoil(in.sources[2 + tile], ALL_LANES);
      for (int i = 0; i < 64; ++i)
        elements[place_in_tile(i / 2, i % 2, in.has(MOD(trans)))] = warp.source(in, 2 + tile)[i / 2] >> 16 * (i % 2);
      const bool unset = warp.unset[in.sources[2 + tile]] == ALL_LANES;
      for (int row = 0; row < 8; ++row)
        store(warp, in, 8 * tile + row, addresses[8 * tile + row], 16, elements + 8 * row, unset);
    }
  }
  order_lanes(warp, ALL_LANES, true);
}

void transpose_tile(Warp& warp, const Instruction& in, Mask mask) {
  if (!converge(warp, in, mask)) return;
  warp.spoil(in.sources[0], ALL_LANES);
  const Row given = warp.source(in, 0);
  const bool unset = warp.unset[in.sources[0]] == ALL_LANES;
  auto element = [&](int at) { return u32(u16(given[at / 2] >> 16 * (at % 2))); };
  for (int lane = 0; lane < LANES; ++lane)
    warp.write(lane, in.results[0], element(place_in_tile(lane, 0, true)) | element(place_in_tile(lane, 1, true)) << 16,
               unset, in.site * ORIGINS);
}
}  // namespace

bool decode_matrix(Instruction& in) {
  const std::string& name = in.name;
  const int product = position_in("mma mma.and.popc mma.xor.popc wmma.mma wmma.mma.and.popc wmma.mma.xor.popc", name);
  const int moved = position_in("wmma.load.a wmma.load.b wmma.load.c wmma.store.d", name);
  if (product >= 0 && in.m == 8 && in.k == 4 && in.source_type.bits == 16) return in.run = multiply_by_quad_pairs;
  if (product >= 0) in.run = multiply, in.variant = product % 3;
  else if (moved >= 0) in.run = move_fragment, in.variant = std::min<int>(moved, ACCUMULATOR);
  else if ((name == "ldmatrix" || name == "stmatrix") && in.m == 8 && in.type.bits == 16) in.run = move_tiles;
  else if (name == "movmatrix") in.run = transpose_tile;
  else return false;
  in.spread = Spread::OWN;
  return true;
}
