// A kernel as the interpreter holds it: what `listing.py` writes, read back by `program.cpp`.
#pragma once
#include <string>
#include <vector>

#include "numbers.h"

constexpr int LANES = 32;
using Mask = u32;  // a bit for each lane of a warp
constexpr Mask ALL_LANES = ~0u;
#define FOR_LANES(lane, mask) \
  for (Mask rest_ = (mask), lane; rest_ && (lane = __builtin_ctz(rest_), true); rest_ &= rest_ - 1)

// One register of every lane. Bits above the register's width are junk, so each instruction drops them.
struct alignas(32) Row {
  u64 lane[LANES];
  u64& operator[](int index) { return lane[index]; }
  u64 operator[](int index) const { return lane[index]; }
};

// The parts of an opcode that vary an instruction. Any other part, unless it is a type, belongs to its name.
// PTX has no `second`, `guess`, `speculated`, `ticket`, `negate_product` or `negate_addend`: the Python side adds
// those.
#define MODIFIERS(X)                                                                                                  \
  X(rn)                                                                                                               \
  X(rna) X(rz) X(rm) X(rp) X(rni) X(rzi) X(rmi) X(rpi) X(ftz) X(sat) X(satfinite) X(relu) X(NaN) X(xorsign) X(approx) \
      X(full) X(cc) X(global) X(shared) X(local) X(volatile) X(relaxed) X(acquire) X(release) X(acq_rel) X(cta)       \
          X(aligned) X(x) X(y) X(z) X(row) X(col) X(trans) X(parity) X(noinc) X(second) X(guess) X(speculated)        \
              X(ticket) X(negate_product) X(negate_addend)
enum ModifierBit {
#define X(name) BIT_##name,
  MODIFIERS(X)
#undef X
};
#define MOD(name) (1ull << BIT_##name)

// When a result counts as never set, given which of the sources were never set.
enum class Spread : u8 {
  ANY,       // arithmetic
  COPY,      // as ANY, but a copy is not worth naming as the place of the first use
  ALL,       // putting bit fields together, where the unset ones may be dropped later
  SUBTRACT,  // an integer may be taken from a sum again, as CUB does to make a scan exclusive
  SELECT,    // the source that was chosen
  AND,
  OR,   // predicates, where one that is set may settle the result
  OWN,  // the instruction sees to it
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, Mask);
using Formula = u64 (*)(const Instruction&, u64 a, u64 b, u64 c, u64 d);  // one lane's result
using Exchange = void (*)(Warp&, Mask);                                   // the results of lanes that have met

struct Instruction {
  Handler run = nullptr;
  // Registers by number, and constants by negative number. An address is two sources: a base and an offset.
  const int *results, *sources;
  u16 result_count, source_count;
  int guard;  // a predicate, or 0 for none
  bool guard_negated;
  Spread spread = Spread::ANY;
  Rounding rounding = Rounding::NEAREST_EVEN;
  u8 variant = 0;                                 // for a handler that serves several instructions
  Type type, source_type, third_type, last_type;  // the opcode's types in order. `source_type` defaults to `type`
  u64 modifiers = 0;
  Formula formula = nullptr;
  Exchange exchange = nullptr;
  u32 site;                 // its line, as an index of Program::sites
  int argument;             // the offset among the arguments of the pointer that its address derives from, or -1
  u16 m = 0, n = 0, k = 0;  // a matrix instruction's shape
  bool column_major[2] = {};
  std::string name;  // the opcode less its types and modifiers

  bool has(u64 any_of) const { return modifiers & any_of; }
};

struct Variable {
  std::string name, initial;
  size_t size;
  bool writable;
};

struct Slice {
  u32 offset, size;
};

struct Function {
  u32 start, registers, local_bytes, parameter_bytes;
  std::vector<Slice> parameters;  // its results first
};

struct Program {
  std::vector<Row> constants;       // constant -1 comes first
  std::vector<std::string> sites;   // such as " at kernel.cu:3". Site 0 is empty
  std::vector<Variable> globals;    // the first holds the kernel's arguments
  std::vector<Variable> shared;     // the first is the dynamic shared memory
  std::vector<Function> functions;  // the kernel first
  std::vector<Instruction> code;
  std::vector<int> operands;
};

// Each sets an instruction's handler if it knows the name.
bool decode_fast(Instruction&, const std::string& opcode);
bool decode_arithmetic(Instruction&);
bool decode_memory(Instruction&);
bool decode_control(Instruction&);
bool decode_collective(Instruction&);
bool decode_barrier(Instruction&);
bool decode_matrix(Instruction&);
bool decode_system_call(Instruction&);

// The position of `word` among words that are separated by spaces, or -1.
int position_in(const char* words, const std::string& word);

// What follows `prefix` in `text`, or null if it does not start so.
inline const char* after(const std::string& text, const char* prefix) {
  return text.compare(0, strlen(prefix), prefix) ? nullptr : text.c_str() + strlen(prefix);
}

Formula combiner(const char* name, Type);  // for atomics and reductions: add, min, inc and the like
