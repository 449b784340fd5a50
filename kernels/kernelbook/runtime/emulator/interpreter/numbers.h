// PTX's number types as bits: widening, rounding and narrowing, for every format from fp8 to fp64.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s32 = int32_t;
using s64 = int64_t;
using s128 = __int128;
using u128 = unsigned __int128;

struct Type {
  char kind = 'u';                // u for unsigned and for untyped bits, s for signed, f for floating point
  u8 bits = 32;                   // of one element
  u8 packed = 1;                  // elements in a register: 2 for f16x2
  u8 exponent = 0, fraction = 0;  // a float's field widths. tf32 is followed by 13 bits of padding

  bool is_float() const { return kind == 'f'; }
  bool is_signed() const { return kind == 's'; }
  bool has_infinity() const { return exponent != 4; }  // e4m3 spends those codes on more numbers
  int padding() const { return bits - 1 - exponent - fraction; }
  int bytes() const { return bits * packed / 8; }
  u64 mask() const { return ~0ull >> (64 - bits); }
  u64 sign() const { return 1ull << (bits - 1); }
  u64 nan() const { return sign() - 1; }  // the one NaN that a card's arithmetic makes, below fp64
};

enum class Rounding : u8 { NEAREST_EVEN, NEAREST_AWAY, TOWARD_ZERO, DOWN, UP };

template <class To, class From>
inline To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// A little-endian word of 1, 2, 4 or 8 bytes.
inline u64 read_word(const u8* bytes, u32 size) {
  return size == 4 ? *(const u32*)bytes : size == 8 ? *(const u64*)bytes : size == 2 ? *(const u16*)bytes : *bytes;
}

inline float as_f32(u64 bits) { return bit_cast<float>(u32(bits)); }
inline double as_f64(u64 bits) { return bit_cast<double>(bits); }
inline u64 f32_bits(float value) { return value != value ? 0x7fffffff : bit_cast<u32>(value); }
inline u64 f64_bits(double value) { return bit_cast<u64>(value); }

// An integer's low bits, extended to 64 with its sign or with zeros.
inline u64 extend(Type type, u64 bits) {
  const u64 sign = type.is_signed() ? type.sign() : 0;
  return ((bits & type.mask()) ^ sign) - sign;
}

inline s128 integer_value(Type type, u64 bits) {
  return type.is_signed() ? s128(s64(extend(type, bits))) : s128(bits & type.mask());
}

inline u64 saturate(Type type, s128 value) {
  const s128 most = type.mask() >> type.is_signed(), least = type.is_signed() ? -most - 1 : 0;
  return value < least ? least : value > most ? most : value;
}

inline u64 flush_subnormal(Type type, u64 bits) {
  return (bits & type.nan()) >> (type.fraction + type.padding()) ? bits : bits & type.sign();
}

inline double power_of_two(int exponent) { return as_f64(u64(exponent + 1023) << 52); }

// Every float of every format is exactly a double.
inline double float_value(Type type, u64 bits) {
  if (type.bits == 64) return as_f64(bits);
  if (type.exponent == 8) return as_f32(bits >> type.padding() << (23 - type.fraction));
  const int top = (1 << type.exponent) - 1, field = bits >> type.fraction & top, one = 1 << type.fraction;
  const int fraction = bits & (one - 1);
  double size = (field ? one + fraction : 2 * fraction) * power_of_two(field - top / 2 - type.fraction);
  if (field == top && type.has_infinity()) size = fraction ? NAN : INFINITY;
  if (field == top && fraction == one - 1) size = NAN;
  return as_f64(f64_bits(size) | u64(bool(bits & type.sign())) << 63);
}

// The code, without sign or padding, of the largest finite number.
inline u64 largest_code(Type type) {
  const u64 all = type.nan() >> type.padding();
  return type.has_infinity() ? all - (1ull << type.fraction) : all - 1;
}

// Rounds `magnitude` times 2 to the `exponent`. With `finite`, what overflows becomes the largest number.
inline u64 round_to(Type type, bool negative, u64 magnitude, int exponent, Rounding rounding, bool finite) {
  const u64 sign = negative ? type.sign() : 0;
  if (!magnitude) return sign;
  const int zeros = __builtin_clzll(magnitude), bias = (1 << (type.exponent - 1)) - 1;
  const int field = exponent + 63 - zeros + bias, dropped = 63 - type.fraction + (field < 1 ? 1 - field : 0);
  magnitude <<= zeros;
  const u64 half = 1ull << 63, kept = dropped < 64 ? magnitude >> dropped : 0;
  const u64 rest = dropped <= 64 ? magnitude << (64 - dropped) : 1;
  const bool nearest = rounding <= Rounding::NEAREST_AWAY;
  const bool outward = rounding == (negative ? Rounding::DOWN : Rounding::UP);
  const bool up = nearest ? rest > half - ((kept & 1) | (rounding == Rounding::NEAREST_AWAY)) : outward && rest;
  // A carry out of the fraction goes into the exponent, where it belongs.
  u64 code = (u64(field < 1 ? 0 : field - 1) << type.fraction) + kept + up;
  if (code > largest_code(type)) code = largest_code(type) + (!finite && (nearest || outward));
  return sign | code << type.padding();
}

inline u64 float_bits(Type type, double value, Rounding rounding = Rounding::NEAREST_EVEN, bool finite = false) {
  const u64 bits = f64_bits(value), fraction = bits & ~0ull >> 12;
  if (type.bits == 64) return bits;
  const int field = bits >> 52 & 0x7ff;
  if (field < 0x7ff)
    return round_to(type, bits >> 63, field ? fraction | 1ull << 52 : 2 * fraction, field - 1075, rounding, finite);
  if (fraction) return type.nan() >> type.padding() << type.padding();
  return (bits >> 63 ? type.sign() : 0) | (largest_code(type) + !finite) << type.padding();
}
