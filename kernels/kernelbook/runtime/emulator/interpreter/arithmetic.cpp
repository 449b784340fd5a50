// Every instruction that computes one lane's result from that lane's registers.
//
// The approximate instructions (ex2, lg2, sin, cos, tanh, and the .approx and .full forms of rcp, rsqrt, sqrt and
// div) are computed exactly and then rounded, so they may differ from a card's in their last bits.
#include <cfenv>

#include "machine.h"

namespace {
#define FORMULA                                                                                     \
  []([[maybe_unused]] const Instruction& in, u64 a, [[maybe_unused]] u64 b, [[maybe_unused]] u64 c, \
     [[maybe_unused]] u64 d)                                                                        \
      ->u64

struct Named {
  const char* name;
  Formula formula;
};

template <size_t N>
Formula find(const Named (&table)[N], const std::string& name) {
  for (const Named& entry : table)
    if (position_in(entry.name, name) >= 0) return entry.formula;
  return nullptr;
}

// ---- Floats. Each is widened to a double, and the result is rounded once.

double operand(const Instruction& in, u64 bits) {
  const Type type = in.source_type;
  // In a conversion or a comparison with mixed types, .ftz is only for the side that is fp32.
  const bool flushes = in.has(MOD(ftz)) && (type.bits == 32 || in.name != "cvt");
  return float_value(type, flushes ? flush_subnormal(type, bits) : bits);
}

u64 result(const Instruction& in, double value) {
  const Type type = in.type;
  if (in.has(MOD(sat))) value = value > 1 ? 1 : value > 0 ? value : 0;
  if (in.has(MOD(relu)) && value <= 0) value = 0;
  const u64 bits = float_bits(type, value, in.rounding, in.has(MOD(satfinite)));
  return in.has(MOD(ftz)) && (type.bits == 32 || in.name != "cvt") ? flush_subnormal(type, bits) : bits;
}

// The sum rounded to odd: an inexact one ends in a 1 bit. Rounding that to a narrower type is as rounding the exact
// sum.
double odd_sum(const Instruction& in, double a, double b) {
  const double sum = a + b, b_part = sum - a, error = (a - (sum - b_part)) + (b - b_part);
  if (sum == 0 && in.rounding == Rounding::DOWN) return -(-a - b);
  if (!std::isfinite(sum) || error == 0 || f64_bits(sum) & 1) return sum;
  return as_f64(f64_bits(sum) + ((error > 0) == (sum > 0) ? 1 : -1));
}

enum Operation { ADD, MULTIPLY, FUSED, DIVIDE, ROOT };

// An fp64 result is rounded by the host's own arithmetic. It keeps the payload of an operand that is a NaN.
double in_double(const Instruction& in, Operation operation, double x, double y, double z = 0) {
  static constexpr int MODES[] = {FE_TONEAREST, FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  if (in.rounding != Rounding::NEAREST_EVEN) fesetround(MODES[int(in.rounding)]);
  volatile double a = x, b = y, c = z;  // so that the compiler keeps the arithmetic between the two calls
  volatile double value = operation == ADD        ? a + b
                          : operation == MULTIPLY ? a * b
                          : operation == FUSED    ? fma(a, b, c)
                          : operation == DIVIDE   ? a / b
                                                  : sqrt(a);
  if (in.rounding != Rounding::NEAREST_EVEN) fesetround(FE_TONEAREST);
  if (value == value) return value;
  for (const double given : {operation == DIVIDE ? x : y, y, z, x})
    if (given != given) return as_f64(f64_bits(given) | 1ull << 51);
  return as_f64(0xfff8ull << 48);
}

double negated(double value) { return value == value ? -value : value; }

// A double holds the product of two narrower floats exactly, and their quotient closely enough to round again.
double sum(const Instruction& in, double a, double b) {
  return in.type.bits == 64 ? in_double(in, ADD, a, b) : odd_sum(in, a, b);
}
double product(const Instruction& in, double a, double b) {
  return in.type.bits == 64 ? in_double(in, MULTIPLY, a, b) : a * b;
}
double quotient(const Instruction& in, double a, double b) {
  return in.type.bits == 64 ? in_double(in, DIVIDE, a, b) : a / b;
}

u64 fused(const Instruction& in, u64 a, u64 b, u64 c, u64) {
  const double x = in.has(MOD(negate_product)) ? negated(operand(in, a)) : operand(in, a), y = operand(in, b);
  const double z = in.has(MOD(negate_addend)) ? negated(operand(in, c)) : operand(in, c);
  return result(in, in.type.bits == 64 ? in_double(in, FUSED, x, y, z) : odd_sum(in, x * y, z));
}

u64 divide(const Instruction& in, u64 a, u64 b, u64, u64) {
  const double x = operand(in, a), y = operand(in, b);
  if (in.has(MOD(approx)) && fabs(y) > 0x1p126) return result(in, x * copysign(0, y));  // its reciprocal is flushed
  return result(in, quotient(in, x, y));
}

// rcp.approx.ftz.f64 and rsqrt.approx.ftz.f64 read and write only the high word.
template <class Compute>
u64 on_high_word(u64 a, Compute compute) {
  constexpr Type F64 = {'f', 64, 1, 11, 52};
  const double value = compute(as_f64(flush_subnormal(F64, a >> 32 << 32)));
  return value != value ? 0x7fffffffull << 32 : flush_subnormal(F64, f64_bits(value) >> 32 << 32);
}

// A card first turns the angle into a float32 count of turns, which is why __sinf is poor for large angles.
double reduced_angle(const Instruction& in, double x) {
  const double turns = as_f32(float_bits(in.type, x * float(0.5 / M_PI), Rounding::TOWARD_ZERO));
  return 2 * M_PI * remainder(turns, 1);
}

bool is_coarse(const Instruction& in) { return in.type.bits == 64 && in.has(MOD(approx)) && in.has(MOD(ftz)); }

u64 extreme(const Instruction& in, u64 a, u64 b, bool greatest) {
  double x = operand(in, a), y = operand(in, b);
  if (in.has(MOD(xorsign))) x = fabs(x), y = fabs(y);
  if (x != x && y != y) return in.type.bits == 64 ? b | 1ull << 51 : in.type.nan();
  if (in.has(MOD(NaN)) && (x != x || y != y)) return in.type.nan();
  const bool first = y != y || (x == y ? std::signbit(x) != greatest : greatest ? x > y : x < y);
  return result(in, first ? x : y) | (in.has(MOD(xorsign)) ? (a ^ b) & in.type.sign() : 0);
}

#define OF_FLOAT(expression)                                              \
  FORMULA {                                                               \
    [[maybe_unused]] const double x = operand(in, a), y = operand(in, b); \
    return result(in, expression);                                        \
  }
#define TEST_OF_FLOAT(expression)    \
  FORMULA {                          \
    const double x = operand(in, a); \
    return expression;               \
  }
const Named FLOATS[] = {
    {"add", OF_FLOAT(sum(in, x, y))},
    {"sub", OF_FLOAT(sum(in, x, negated(y)))},
    {"mul", OF_FLOAT(product(in, x, y))},
    {"fma mad", fused},
    {"div", divide},
    {"rcp",
     FORMULA {
       return is_coarse(in) ? on_high_word(a, [](double x) { return 1 / x; })
                            : result(in, quotient(in, 1, operand(in, a)));
     }},
    {"rsqrt",
     FORMULA {
       return is_coarse(in) ? on_high_word(a, [](double x) { return 1 / sqrt(x); })
                            : result(in, 1 / sqrtl(operand(in, a)));
     }},
    {"sqrt", OF_FLOAT(in.type.bits == 64 ? in_double(in, ROOT, x, 0) : sqrt(x))},
    {"neg", OF_FLOAT(x == x ? -x : in_double(in, ADD, x, 0))},
    {"abs", OF_FLOAT(x == x ? fabs(x) : in_double(in, ADD, x, 0))},
    {"min min.abs", FORMULA { return extreme(in, a, b, false); }},
    {"max max.abs", FORMULA { return extreme(in, a, b, true); }},
    {"ex2", OF_FLOAT(exp2(x))},
    {"lg2", OF_FLOAT(log2(x))},
    {"sin", OF_FLOAT(sin(reduced_angle(in, x)))},
    {"cos", OF_FLOAT(cos(reduced_angle(in, x)))},
    {"tanh", OF_FLOAT(tanh(x))},
    {"copysign", FORMULA { return (a & in.type.sign()) | (b & in.type.nan()); }},
    {"testp.finite", TEST_OF_FLOAT(std::isfinite(x))},
    {"testp.infinite", TEST_OF_FLOAT(std::isinf(x))},
    {"testp.number", TEST_OF_FLOAT(x == x)},
    {"testp.notanumber", TEST_OF_FLOAT(x != x)},
    {"testp.normal", TEST_OF_FLOAT(std::isfinite(x) && (x == 0 || flush_subnormal(in.type, a) == a))},
    {"testp.subnormal", TEST_OF_FLOAT(x != 0 && flush_subnormal(in.type, a) != a)},
};

// ---- Integers and bits

s128 value_of(const Instruction& in, u64 bits) { return integer_value(in.source_type, bits); }
u64 clamped(const Instruction& in, s128 value) { return in.has(MOD(sat)) ? saturate(in.type, value) : u64(value); }
u64 rectified(const Instruction& in, s128 value) { return in.has(MOD(relu)) && value < 0 ? 0 : value; }
u64 low_bits(u64 count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }
u64 joined(u64 low, u64 high) { return u32(low) | high << 32; }
u64 high_product(const Instruction& in, u64 a, u64 b) {
  return u128(value_of(in, a)) * u128(value_of(in, b)) >> in.type.bits;
}
s64 product_24(const Instruction& in, u64 a, u64 b) {
  return extend({in.type.kind, 24}, a) * extend({in.type.kind, 24}, b);
}

u64 integer_quotient(const Instruction& in, u64 a, u64 b, bool remainder) {
  a = extend(in.type, a), b = extend(in.type, b);
  if (!b) return ~0ull;
  if (!in.type.is_signed()) return remainder ? a % b : a / b;
  if (b == ~0ull) return remainder ? 0 : -a;
  return remainder ? s64(a) % s64(b) : s64(a) / s64(b);
}

u64 top_bit(const Instruction& in, u64 a, bool as_shift) {
  const s128 value = value_of(in, a);
  const u64 bits = value < 0 ? ~value : value;
  if (!bits) return ~0ull;
  return as_shift ? __builtin_clzll(bits) - 64 + in.type.bits : 63 - __builtin_clzll(bits);
}

u64 reversed(const Instruction& in, u64 a, u64, u64, u64) {
  u64 bits = 0;
  for (int i = 0; i < in.type.bits; ++i) bits = bits << 1 | (a >> i & 1);
  return bits;
}

// The position and length of a field count modulo 256 in 32 bits.
u32 field_operand(const Instruction& in, u64 bits) { return in.type.bits == 32 ? u8(bits) : u32(bits); }

u64 extract_field(const Instruction& in, u64 a, u64 b, u64 c, u64) {
  const u32 start = field_operand(in, b), length = field_operand(in, c);
  if (!length) return 0;
  const u64 shifted = value_of(in, a) >> (start < 64 ? start : 64);
  return length < 64 ? extend({in.type.kind, u8(length)}, shifted) : shifted;
}

u64 insert_field(const Instruction& in, u64 a, u64 b, u64 c, u64 d) {
  const u32 start = field_operand(in, c);
  if (start >= in.type.bits) return b;
  const u64 field = low_bits(field_operand(in, d)) << start;
  return (b & ~field) | (a << start & field);
}

u64 nth_set_bit(const Instruction&, u64 a, u64 b, u64 c, u64) {
  s64 remaining = s32(c);
  if (!remaining) return a >> (b & 31) & 1 ? b : ~0ull;
  const int step = remaining > 0 ? 1 : -1;
  for (u32 bit = b; bit < 32; bit += step)
    if (a >> bit & 1 && !(remaining -= step)) return bit;
  return ~0ull;
}

// Each of the four hexadecimal digits of `selector` picks a byte, or with its top bit that byte's sign.
u64 permute(u64 a, u64 b, u32 selector) {
  u64 bytes = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const u8 byte = joined(a, b) >> 8 * (selector & 7);
    bytes |= u64(selector & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return bytes;
}
#define PERMUTATION(...)                              \
  FORMULA {                                           \
    static constexpr u16 SELECTORS[] = {__VA_ARGS__}; \
    return permute(a, b, SELECTORS[c & 3]);           \
  }

u64 look_up(const Instruction&, u64 a, u64 b, u64 c, u64 table) {
  u64 bits = 0;
  for (int row = 0; row < 8; ++row)
    if (table >> row & 1) bits |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return bits;
}

u64 dot(const Instruction& in, u64 a, u64 b, u64 c, int count) {
  const u8 width = 32 / count;
  for (int i = 0; i < count; ++i)
    c += extend({in.type.kind, width}, a >> width * i) * extend({in.source_type.kind, 8}, b >> 8 * i);
  return c;
}

// The SIMD video instructions, on two or four parts of a word. With .add the parts are summed onto `c`.
template <class Compute>
u64 on_parts(const Instruction& in, u64 a, u64 b, u64 c, Compute compute) {
  const u8 width = in.name.find('4') != std::string::npos ? 8 : 16;
  const bool accumulates = in.name.find(".add") != std::string::npos;
  const Type part = {in.type.kind, width};
  u64 total = accumulates ? c : 0;
  for (int shift = 0; shift < 32; shift += width) {
    const s64 value =
        compute(extend({in.source_type.kind, width}, a >> shift), extend({in.third_type.kind, width}, b >> shift));
    total += accumulates ? value : ((in.has(MOD(sat)) ? saturate(part, value) : value) & part.mask()) << shift;
  }
  return total;
}
#define VIDEO(name, expression)                                                   \
  {name "2 " name "4 " name "2.add " name "4.add",                                \
   FORMULA{return on_parts(in, a, b, c, [](s64 x, s64 y) { return expression; }); \
  }                                                                               \
  }

#define OF_INTEGERS(expression)                                           \
  FORMULA {                                                               \
    [[maybe_unused]] const s128 x = value_of(in, a), y = value_of(in, b); \
    return expression;                                                    \
  }
#define OF_BITS(expression) \
  FORMULA { return expression; }
const Named INTEGERS[] = {
    {"add", OF_INTEGERS(clamped(in, x + y))},
    {"sub", OF_INTEGERS(clamped(in, x - y))},
    {"mul.lo mad.lo mul.wide mad.wide", OF_INTEGERS(u64(x) * u64(y) + c)},
    {"mul.hi mad.hi", OF_BITS(clamped(in, value_of(in, high_product(in, a, b)) + value_of(in, c)))},
    {"mul24.lo mad24.lo", OF_BITS(product_24(in, a, b) + c)},
    {"mul24.hi mad24.hi", OF_BITS(clamped(in, value_of(in, product_24(in, a, b) >> 16) + value_of(in, c)))},
    {"div", OF_BITS(integer_quotient(in, a, b, false))},
    {"rem", OF_BITS(integer_quotient(in, a, b, true))},
    {"sad", OF_INTEGERS((x < y ? y - x : x - y) + c)},
    {"abs", OF_INTEGERS(x < 0 ? -x : x)},
    {"neg", OF_BITS(-a)},
    {"min", OF_INTEGERS(rectified(in, x < y ? x : y))},
    {"max", OF_INTEGERS(rectified(in, x > y ? x : y))},
    {"and", OF_BITS(a & b)},
    {"or", OF_BITS(a | b)},
    {"xor", OF_BITS(a ^ b)},
    {"cnot", OF_INTEGERS(!x)},
    {"lop3", look_up},
    {"shr", OF_INTEGERS(x >> (u32(b) < 64 ? u32(b) : 64))},
    {"shf.l.wrap", OF_BITS(joined(a, b) << (c & 31) >> 32)},
    {"shf.r.wrap", OF_BITS(joined(a, b) >> (c & 31))},
    {"shf.l.clamp", OF_BITS(joined(a, b) << (u32(c) < 32 ? u32(c) : 32) >> 32)},
    {"shf.r.clamp", OF_BITS(joined(a, b) >> (u32(c) < 32 ? u32(c) : 32))},
    {"popc", OF_INTEGERS(__builtin_popcountll(x))},
    {"clz", OF_INTEGERS(x ? top_bit(in, a, true) : in.type.bits)},
    {"bfind", OF_BITS(top_bit(in, a, false))},
    {"bfind.shiftamt", OF_BITS(top_bit(in, a, true))},
    {"brev", reversed},
    {"bfe", extract_field},
    {"bfi", insert_field},
    {"fns", nth_set_bit},
    {"bmsk.wrap", OF_BITS(low_bits(b & 31) << (a & 31))},
    {"bmsk.clamp", OF_BITS(u32(a) < 32 ? low_bits(u32(b)) << u32(a) : 0)},
    {"szext.wrap", OF_BITS(b & 31 ? extend({in.type.kind, u8(b & 31)}, a) : 0)},
    {"szext.clamp", OF_BITS(u32(b) >= 32 ? a
                            : u32(b)     ? extend({in.type.kind, u8(b)}, a)
                                         : 0)},
    {"prmt", OF_BITS(permute(a, b, c))},
    {"prmt.f4e", PERMUTATION(0x3210, 0x4321, 0x5432, 0x6543)},
    {"prmt.b4e", PERMUTATION(0x5670, 0x6701, 0x7012, 0x0123)},
    {"prmt.rc8", PERMUTATION(0x0000, 0x1111, 0x2222, 0x3333)},
    {"prmt.ecl", PERMUTATION(0x3210, 0x3211, 0x3222, 0x3333)},
    {"prmt.ecr", PERMUTATION(0x0000, 0x1110, 0x2210, 0x3210)},
    {"prmt.rc16", PERMUTATION(0x1010, 0x3232, 0x1010, 0x3232)},
    {"dp4a", OF_BITS(dot(in, a, b, c, 4))},
    {"dp2a.lo", OF_BITS(dot(in, a, b, c, 2))},
    {"dp2a.hi", OF_BITS(dot(in, a, b >> 16, c, 2))},
    VIDEO("vadd", x + y),
    VIDEO("vsub", x - y),
    VIDEO("vavrg", (x + y + (x + y >= 0)) >> 1),
    VIDEO("vabsdiff", x < y ? y - x : x - y),
    VIDEO("vmin", x < y ? x : y),
    VIDEO("vmax", x > y ? x : y),
};

// What only an atomic does, where `a` is the value in memory.
const Named ATOMICS[] = {
    {"exch", OF_BITS(b)},
    {"inc", OF_INTEGERS(x >= y ? 0 : x + 1)},
    {"dec", OF_INTEGERS(!x || x > y ? y : x - 1)},
};

// ---- Comparisons. `variant` has a bit for each outcome that counts as true, and above those the logic with `c`.
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
constexpr char COMPARISONS[] = "never lt eq le gt ne ge num nan ltu equ leu gtu neu geu";

bool compare(const Instruction& in, u64 a, u64 b, u64 c, bool inverted = false) {
  int outcome;
  if (in.source_type.is_float()) {
    const double x = operand(in, a), y = operand(in, b);
    outcome = x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED;
  } else {
    const s128 x = value_of(in, a), y = value_of(in, b);
    outcome = x < y ? LESS : x == y ? EQUAL : GREATER;
  }
  const bool holds = bool(in.variant & outcome) != inverted, other = c & 1;
  const bool combined[] = {holds, holds && other, holds || other, holds != other};
  return combined[in.variant >> 4];
}

// The second result of setp is the comparison of the high halves, or else the opposite comparison.
u64 set_predicate(const Instruction& in, u64 a, u64 b, u64 c, u64) {
  if (in.has(MOD(second)) && in.source_type.packed == 2) return compare(in, a >> 16, b >> 16, c);
  return compare(in, a, b, c, in.has(MOD(second)));
}

u64 set_number(const Instruction& in, u64 a, u64 b, u64 c, u64) {
  const u64 yes = in.type.is_float() ? float_bits(in.type, 1) : ~0ull;
  if (in.source_type.packed == 1) return compare(in, a, b, c) ? yes : 0;
  return compare(in, a, b, c) * u16(yes) | u64(compare(in, a >> 16, b >> 16, c) * u16(yes)) << 16;
}

bool decode_comparison(Instruction& in) {
  const size_t start = in.name.find('.') + 1, end = in.name.find('.', start);
  const std::string relation = in.name.substr(start, end - start),
                    logic = end == std::string::npos ? "none" : in.name.substr(end + 1);
  const int unsigned_outcomes = position_in("never lo - ls hi - hs", relation);
  const int outcomes = unsigned_outcomes > 0 ? unsigned_outcomes : position_in(COMPARISONS, relation);
  const int combination = position_in("none and or xor", logic);
  in.variant = outcomes | combination << 4;
  in.formula = after(in.name, "setp.") ? set_predicate : set_number;
  return outcomes > 0 && combination >= 0;
}

// ---- Conversions

double rounded_to_integer(double x, Rounding rounding) {
  return rounding == Rounding::TOWARD_ZERO ? trunc(x)
         : rounding == Rounding::DOWN      ? floor(x)
         : rounding == Rounding::UP        ? ceil(x)
                                           : nearbyint(x);
}

u64 convert_one(const Instruction& in, u64 a) {
  const Type to = in.type, from = in.source_type;
  if (!from.is_float()) {
    const s128 value = value_of(in, a);
    if (!to.is_float()) return extend(to, clamped(in, value));
    return in.has(MOD(sat)) ? result(in, value)
                            : round_to(to, value < 0, value < 0 ? -value : value, 0, in.rounding, false);
  }
  double x = operand(in, a);
  if (in.has(MOD(rni) | MOD(rzi) | MOD(rmi) | MOD(rpi))) x = rounded_to_integer(x, in.rounding);
  if (!to.is_float()) {
    if (x != x) return from.bits == 64 || to.bits == 64 ? extend(to, to.sign()) : 0;
    return saturate(to, fabs(x) < 0x1p63 ? s64(x) : s128(fmin(fmax(x, -0x1p65), 0x1p65)));
  }
  if (x != x && !in.has(MOD(sat)) &&
      (from.bits == 64 || to.bits == 64)) {  // the NaN keeps its sign, and what fits of its payload
    if (in.has(MOD(ftz)) && from.bits == 32) a = from.nan();
    const u64 payload = a << (64 - from.fraction) >> (64 - to.fraction), quiet = 1ull << (to.fraction - 1);
    return (a & from.sign() ? to.sign() : 0) | (largest_code(to) + 1) | quiet | payload;
  }
  if (x != x && in.has(MOD(rna))) return a >> to.padding() << to.padding();
  return result(in, x);
}

u64 convert(const Instruction& in, u64 a, u64 b, u64, u64) {
  if (in.type.packed == 1) return convert_one(in, a);
  const bool from_pair = in.source_type.packed == 2;
  return convert_one(in, from_pair ? a >> in.source_type.bits : a) << in.type.bits | convert_one(in, from_pair ? a : b);
}

u64 convert_and_pack(const Instruction& in, u64 a, u64 b, u64 c, u64) {
  const Type to = in.type;
  return (saturate(to, s32(b)) & to.mask()) | (saturate(to, s32(a)) & to.mask()) << to.bits | c << 2 * to.bits;
}

// ---- Handlers

// A card gives some number for a division by zero, which does harm only if it is used: so it counts as never set.
void divide_integers(Warp& warp, const Instruction& in, Mask mask) {
  Mask by_zero = 0;
  FOR_LANES(lane, mask) by_zero |= Mask(!(warp.source(in, 1)[lane] & in.type.mask())) << lane;
  each_lane(warp, in, mask);
  if (by_zero) warp.unset[in.results[0]] |= by_zero, warp.origins[in.results[0]] = in.site * ORIGINS + FROM_DIVISION;
}

u64 on_halves(const Instruction& in, Formula formula, u64 a, u64 b, u64 c) {
  return u16(formula(in, u16(a), u16(b), u16(c), 0)) | formula(in, u16(a >> 16), u16(b >> 16), u16(c >> 16), 0) << 16;
}

void each_half(Warp& warp, const Instruction& in, Mask mask) {
  const Row &a = warp.source(in, 0), &b = warp.source(in, 1), &c = warp.source(in, 2);
  Row& into = warp.registers[in.results[0]];
  FOR_LANES(lane, mask) into[lane] = on_halves(in, in.formula, a[lane], b[lane], c[lane]);
  warp.launch->steps += __builtin_popcount(mask);
}

// mov.b64 d, {a, b} and mov.b64 {a, b}, d
void pack(Warp& warp, const Instruction& in, Mask mask) {
  const int width = in.type.bits / in.source_count;
  Row whole = {};
  for (int i = 0; i < in.source_count; ++i) {
    const Row& part = warp.source(in, i);
    for (int lane = 0; lane < LANES; ++lane) whole[lane] |= (part[lane] & low_bits(width)) << i * width;
  }
  blend(warp.registers[in.results[0]], whole, mask);
}

void unpack(Warp& warp, const Instruction& in, Mask mask) {
  const Row whole = warp.source(in, 0);
  for (int i = 0, width = in.type.bits / in.result_count; i < in.result_count; ++i) {
    Row part;
    for (int lane = 0; lane < LANES; ++lane) part[lane] = whole[lane] >> i * width;
    blend(warp.registers[in.results[i]], part, mask);
  }
}

// The carry flag is a register here: the last source of addc, subc and madc, and the second result with .cc.
constexpr char CARRYING[] = "add addc sub subc mad.lo madc.lo mad.hi madc.hi";

void with_carry(Warp& warp, const Instruction& in, Mask mask) {
  FOR_LANES(lane, mask) {
    const u64 kept = in.type.mask(), a = warp.source(in, 0)[lane], b = warp.source(in, 1)[lane],
              c = warp.source(in, 2)[lane];
    const u128 carry = in.variant % 2 ? warp.source(in, in.source_count - 1)[lane] & 1 : 0;
    const u128 totals[] = {carry + (a & kept) + (b & kept), (a & kept) - carry - (b & kept),
                           carry + (a * b & kept) + (c & kept), carry + (high_product(in, a, b) & kept) + (c & kept)};
    warp.registers[in.results[0]][lane] = totals[in.variant / 2];
    if (in.result_count > 1) warp.registers[in.results[1]][lane] = totals[in.variant / 2] >> in.type.bits & 1;
  }
}
}  // namespace

void each_lane(Warp& warp, const Instruction& in, Mask mask) {
  const Row &a = warp.source(in, 0), &b = warp.source(in, 1), &c = warp.source(in, 2), &d = warp.source(in, 3);
  Row& into = warp.registers[in.results[0]];
  FOR_LANES(lane, mask) into[lane] = in.formula(in, a[lane], b[lane], c[lane], d[lane]);
  warp.launch->steps += __builtin_popcount(mask) / 2;
}

Formula combiner(const char* name, Type type) {
  if (const Formula formula = find(ATOMICS, name)) return formula;
  if (type.packed == 1) return type.is_float() ? find(FLOATS, name) : find(INTEGERS, name);
  if (!strcmp(name, "add")) return OF_BITS(on_halves(in, FLOATS[0].formula, a, b, 0));
  if (!strcmp(name, "min")) return OF_BITS(on_halves(in, find(FLOATS, "min"), a, b, 0));
  return strcmp(name, "max") ? nullptr : +OF_BITS(on_halves(in, find(FLOATS, "max"), a, b, 0));
}

bool decode_arithmetic(Instruction& in) {
  const std::string& name = in.name;
  if (in.type.bits > 64) return false;
  if (name == "pack") return in.run = pack;
  if (name == "unpack") return in.run = unpack;
  if (const int index = position_in(CARRYING, name); index >= 0 && (index % 2 || in.has(MOD(cc)))) {
    in.variant = index;
    return in.run = with_carry;
  }
  bool by_halves = false;
  if (after(name, "setp.") || after(name, "set.")) {
    if (!decode_comparison(in)) return false;
  } else if (name == "cvt") in.formula = convert;
  else if (name == "cvt.pack") in.formula = convert_and_pack;
  else if (name == "slct")
    in.formula = OF_BITS((in.source_type.is_float() ? operand(in, c) >= 0 : s32(c) >= 0) ? a : b);
  else in.formula = in.type.is_float() ? find(FLOATS, name) : find(INTEGERS, name), by_halves = in.type.packed == 2;
  if (in.formula) in.run = by_halves ? each_half : each_lane;
  if (!in.type.is_float() && (name == "div" || name == "rem")) in.run = divide_integers;
  return in.formula;
}
