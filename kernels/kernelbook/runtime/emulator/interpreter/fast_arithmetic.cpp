// The instructions that make up most of any kernel, each as a loop that the compiler turns into vector code.
// `arithmetic.cpp` has the rest, one lane at a time.
#include "machine.h"

namespace {
inline u32 flushed(u32 bits) { return bits & 0x7f800000 ? bits : bits & 0x80000000; }
inline float flushed_f32(u64 bits) { return as_f32(flushed(bits)); }

// fp16 to fp32 and back, with no branches.
inline u32 widen_half(u32 half) {
  const u32 shifted = (half & 0x7fff) << 13;
  const u32 size = shifted >= 0x0f800000
                       ? 0x7f800000
                       : bit_cast<u32>(as_f32(shifted + 0x38000000 + (shifted < 0x800000) * 0x800000) -
                                       (shifted < 0x800000 ? 0x1p-14f : 0.f));
  return shifted > 0x0f800000 ? 0x7fffffff : size | (half & 0x8000) << 16;
}

inline u32 narrow_to_half(u32 bits) {
  const u32 size = bits & 0x7fffffff;
  const u32 subnormal = bit_cast<u32>(as_f32(size) + 0.5f) - 0x3f000000;  // the addition does the rounding
  const u32 normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
  return size > 0x7f800000 ? 0x7fff
                           : (size >= 0x47800000  ? 0x7c00
                              : size < 0x38800000 ? subnormal
                                                  : normal) |
                                 (bits >> 16 & 0x8000);
}

inline u32 narrow_to_bfloat(u32 bits) {
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// One operand's NaN is ignored, and -0 is less than +0.
inline u32 least(u32 a, u32 b) {
  return f32_bits(as_f32(as_f32(a) == as_f32(b) ? a | b : as_f32(a) < as_f32(b) || as_f32(b) != as_f32(b) ? a : b));
}
inline u32 greatest(u32 a, u32 b) {
  return f32_bits(as_f32(as_f32(a) == as_f32(b) ? a & b : as_f32(a) > as_f32(b) || as_f32(b) != as_f32(b) ? a : b));
}

// fp64 keeps the payloads of NaNs, by rules that are not the host's. A warp that makes one is left to `each_lane`.
template <class Compute>
void map_doubles(Warp& warp, const Instruction& in, Mask mask, Compute compute) {
  const Row &a = warp.source(in, 0), &b = warp.source(in, 1), &c = warp.source(in, 2);
  Row result;
  u64 nans = 0;
  for (u64 lane = 0; lane < LANES; ++lane) {
    const double value = compute(as_f64(a.lane[lane]), as_f64(b.lane[lane]), as_f64(c.lane[lane]));
    result.lane[lane] = f64_bits(value), nans |= u64(value != value) << lane;
  }
  if (nans & mask) each_lane(warp, in, mask);
  else blend(warp.registers[in.results[0]], result, mask);
}

struct Entry {
  const char* opcodes;
  Handler run;
};
#define ROW(opcodes, result)                                                                                        \
  {opcodes, HANDLER{map_lanes(warp, in, mask,                                                                       \
                              [](u64 a, [[maybe_unused]] u64 b, [[maybe_unused]] u64 c) -> u64 { return result; }); \
  }                                                                                                                 \
  }
#define DOUBLES(opcodes, result)                                                                                     \
  {opcodes, HANDLER{map_doubles(warp, in, mask, [](double a, [[maybe_unused]] double b, [[maybe_unused]] double c) { \
     return result;                                                                                                  \
   });                                                                                                               \
  }                                                                                                                  \
  }
#define INTEGERS(name) name ".s16 " name ".u16 " name ".s32 " name ".u32 " name ".s64 " name ".u64"
#define BITS(name) name ".pred " name ".b16 " name ".b32 " name ".b64"
#define ORDERINGS(suffix, as)                                                    \
  ROW("setp.lt." suffix, as(a) < as(b)), ROW("setp.le." suffix, as(a) <= as(b)), \
      ROW("setp.gt." suffix, as(a) > as(b)), ROW("setp.ge." suffix, as(a) >= as(b))

const Entry TABLE[] = {
    ROW(BITS("mov") " " INTEGERS("mov") " mov.f32 mov.f64 cvta.to.global.u64 cvta.global.u64 cvt.u32.u64 cvt.u16.u32",
        a),
    ROW(BITS("selp") " " INTEGERS("selp") " selp.f32 selp.f64", c & 1 ? a : b),
    ROW(INTEGERS("add"), a + b),
    ROW(INTEGERS("sub"), a - b),
    ROW(INTEGERS("neg"), -a),
    ROW("mul.lo.s16 mul.lo.s32 mul.lo.u32", u32(a) * u32(b)),
    ROW("mad.lo.s16 mad.lo.s32 mad.lo.u32", u32(a) * u32(b) + u32(c)),
    ROW("mul.lo.s64 mul.lo.u64 mad.lo.s64 mad.lo.u64", a* b + c),
    ROW("mul.wide.s32 mad.wide.s32", s64(s32(a)) * s32(b) + c),
    ROW("mul.wide.u32 mad.wide.u32", u64(u32(a)) * u32(b) + c),
    ROW("min.s32", s32(a) < s32(b) ? a : b),
    ROW("max.s32", s32(a) > s32(b) ? a : b),
    ROW(BITS("and"), a& b),
    ROW(BITS("or"), a | b),
    ROW(BITS("xor"), a ^ b),
    ROW(BITS("not"), ~a),
    ROW("shl.b16 shl.b32 shl.b64", (a << (b & 63)) & -u64(u32(b) < 64)),
    ROW("shr.u32 shr.b32", (u64(u32(a)) >> (b & 63)) & -u64(u32(b) < 64)),
    ROW("shr.u64 shr.b64", (a >> (b & 63)) & -u64(u32(b) < 64)),
    ROW("shr.s32", u32(s32(a) >> (u32(b) < 31 ? u32(b) : 31))),
    ROW("shr.s64", s64(a) >> (u32(b) < 63 ? u32(b) : 63)),
    ROW("cvt.u64.u32 cvt.s64.u32", u32(a)),
    ROW("cvt.s64.s32", s64(s32(a))),
    ROW("cvt.u32.u16 cvt.u64.u16", u16(a)),
    ROW("setp.eq.s32 setp.eq.u32 setp.eq.b32", u32(a) == u32(b)),
    ROW("setp.ne.s32 setp.ne.u32 setp.ne.b32", u32(a) != u32(b)),
    ROW("setp.eq.s64 setp.eq.u64 setp.eq.b64", a == b),
    ROW("setp.ne.s64 setp.ne.u64 setp.ne.b64", a != b),
    ORDERINGS("s32", s32),
    ORDERINGS("u32", u32),
    ORDERINGS("s64", s64),
    ORDERINGS("u64", u64),
    ORDERINGS("f32", as_f32),
    ROW("setp.ltu.f32", !(as_f32(a) >= as_f32(b))),
    ROW("setp.geu.f32", !(as_f32(a) < as_f32(b))),
    ROW("add.f32 add.rn.f32", f32_bits(as_f32(a) + as_f32(b))),
    ROW("sub.f32 sub.rn.f32", f32_bits(as_f32(a) - as_f32(b))),
    ROW("mul.f32 mul.rn.f32", f32_bits(as_f32(a) * as_f32(b))),
    ROW("div.rn.f32", f32_bits(as_f32(a) / as_f32(b))),
    ROW("fma.rn.f32", f32_bits(fmaf(as_f32(a), as_f32(b), as_f32(c)))),
    ROW("fma.rn.negate_addend.f32", f32_bits(fmaf(as_f32(a), as_f32(b), -as_f32(c)))),
    ROW("fma.rn.negate_product.f32", f32_bits(fmaf(-as_f32(a), as_f32(b), as_f32(c)))),
    ROW("add.ftz.f32 add.rn.ftz.f32", flushed(f32_bits(flushed_f32(a) + flushed_f32(b)))),
    ROW("copysign.f32", (a & 0x80000000) | (b & 0x7fffffff)),
    ROW("neg.f32", f32_bits(-as_f32(a))),
    ROW("abs.f32", f32_bits(fabsf(as_f32(a)))),
    ROW("min.f32", least(a, b)),
    ROW("max.f32", greatest(a, b)),
    DOUBLES("add.f64 add.rn.f64", a + b),
    DOUBLES("sub.f64 sub.rn.f64", a - b),
    DOUBLES("mul.f64 mul.rn.f64", a* b),
    DOUBLES("div.rn.f64", a / b),
    DOUBLES("fma.rn.f64", fma(a, b, c)),
    DOUBLES("neg.f64", -a),
    DOUBLES("abs.f64", fabs(a)),
    DOUBLES("cvt.f64.f32", double(as_f32(f64_bits(a)))),
    ROW("cvt.rn.f32.s32", f32_bits(s32(a))),
    ROW("cvt.f32.f16", widen_half(a)),
    ROW("cvt.f32.bf16", u32(a) << 16),
    ROW("cvt.rn.f16.f32", narrow_to_half(a)),
    ROW("cvt.rn.bf16.f32", narrow_to_bfloat(a)),
    ROW("cvt.rn.f16x2.f32", narrow_to_half(a) << 16 | narrow_to_half(b)),
    ROW("cvt.rn.bf16x2.f32", narrow_to_bfloat(a) << 16 | narrow_to_bfloat(b)),
};
}  // namespace

void blend(Row& into, const Row& from, Mask mask) {
  static constexpr Row BIT = [] {
    Row row = {};
    for (int lane = 0; lane < LANES; ++lane) row.lane[lane] = 1ull << lane;
    return row;
  }();
#pragma GCC ivdep
  for (int lane = 0; lane < LANES; ++lane) into[lane] ^= (into[lane] ^ from[lane]) & -u64((mask & BIT[lane]) != 0);
}

Mask true_lanes(const Row& predicate) {
  u64 mask = 0;
  for (u64 lane = 0; lane < LANES; ++lane) mask |= (predicate.lane[lane] & 1) << lane;
  return mask;
}

bool decode_fast(Instruction& in, const std::string& opcode) {
  for (const Entry& entry : TABLE)
    if (position_in(entry.opcodes, opcode) >= 0) return in.run = entry.run;
  return false;
}
