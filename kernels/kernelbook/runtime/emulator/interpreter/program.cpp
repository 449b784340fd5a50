// Reads the listing that `listing.py` writes, one field to a line, and finds each instruction's handler.
#include <cstdio>
#include <cstdlib>

#include "machine.h"

namespace {
struct Reader {
  const char* at;

  std::string text() {
    const char *start = at, *end = strchr(at, '\n');
    at = end + 1;
    return {start, end};
  }

  u64 number() {
    char* end;
    const u64 value = strtoull(at, &end, 10);
    at = end + 1;
    return value;
  }
};

bool read_type(const std::string& part, Type& type) {
  static constexpr Type NAMED[] = {{'u', 1},
                                   {'f', 64, 1, 11, 52},
                                   {'f', 32, 1, 8, 23},
                                   {'f', 32, 1, 8, 10},
                                   {'f', 16, 1, 5, 10},
                                   {'f', 16, 2, 5, 10},
                                   {'f', 16, 1, 8, 7},
                                   {'f', 16, 2, 8, 7},
                                   {'f', 8, 1, 4, 3},
                                   {'f', 8, 2, 4, 3},
                                   {'f', 8, 1, 5, 2},
                                   {'f', 8, 2, 5, 2},
                                   {'u', 16, 2},
                                   {'s', 16, 2}};
  const int index = position_in("pred f64 f32 tf32 f16 f16x2 bf16 bf16x2 e4m3 e4m3x2 e5m2 e5m2x2 u16x2 s16x2", part);
  if (index >= 0) return type = NAMED[index], true;
  if (!strchr("bus", part[0]) || position_in("1 2 4 8 16 32 64 128", part.substr(1)) < 0) return false;
  return type = {part[0] == 's' ? 's' : 'u', u8(atoi(part.c_str() + 1))}, true;
}

void read_opcode(Instruction& in, const std::string& opcode) {
#define X(name) #name " "
  static constexpr char MODIFIER_NAMES[] = MODIFIERS(X);
#undef X
  int types = 0, layouts = 0;
  in.third_type.bits = 0;
  for (size_t start = 0, end = 0; end != std::string::npos; start = end + 1) {
    end = opcode.find('.', start);
    const std::string part = opcode.substr(start, end - start);
    Type type;
    if (!start) {
      in.name = part;
    } else if (read_type(part, type)) {
      if (types == 0) in.type = type;
      if (types <= 1) in.source_type = type;
      if (types++ == 2) in.third_type = type;
      in.last_type = type;
    } else if (const int bit = position_in(MODIFIER_NAMES, part); bit >= 0) {
      in.modifiers |= 1ull << bit;
      if ((part == "row" || part == "col") && layouts < 2) in.column_major[layouts++] = part == "col";
    } else if (sscanf(part.c_str(), "m%hun%huk%hu", &in.m, &in.n, &in.k) < 2) {
      in.name += "." + part;
    }
  }
  if (in.has(MOD(rna))) in.rounding = Rounding::NEAREST_AWAY;
  if (in.has(MOD(rz) | MOD(rzi))) in.rounding = Rounding::TOWARD_ZERO;
  if (in.has(MOD(rm) | MOD(rmi))) in.rounding = Rounding::DOWN;
  if (in.has(MOD(rp) | MOD(rpi))) in.rounding = Rounding::UP;
}

Spread spread_of(const Instruction& in) {
  if (in.name == "mov") return Spread::COPY;
  if (in.name == "sub" && !in.type.is_float()) return Spread::SUBTRACT;
  if (in.name == "selp") return Spread::SELECT;
  if (in.type.bits == 1 && (in.name == "and" || in.name == "or")) return in.name == "and" ? Spread::AND : Spread::OR;
  const bool joins_fields =
      position_in("pack cvt cvt.pack and or lop3 prmt bfi", in.name) >= 0 || after(in.name, "shf.");
  return joins_fields ? Spread::ALL : Spread::ANY;
}

// An instruction that is missing does no harm until a thread reaches it.
void refuse(Warp& warp, const Instruction& in, Mask mask) {
  throw Stop{"unsupported", in.name + warp.at(in, __builtin_ctz(mask))};
}

void decode(Instruction& in, const std::string& opcode, const std::string& description) {
  read_opcode(in, opcode);
  in.spread = spread_of(in);
  const bool known = decode_memory(in) || decode_control(in) || decode_arithmetic(in) || decode_collective(in) ||
                     decode_barrier(in) || decode_matrix(in) || decode_system_call(in);
  if (decode_fast(in, opcode) || known) return;
  in.run = refuse, in.name = description, in.spread = Spread::OWN;
}

std::vector<Variable> read_variables(Reader& reader) {
  std::vector<Variable> variables(reader.number());
  for (Variable& variable : variables) {
    variable.name = reader.text(), variable.size = reader.number(), variable.writable = reader.number();
    const std::string digits = reader.text();
    auto digit = [&](size_t i) { return digits[i] <= '9' ? digits[i] - '0' : digits[i] - 'a' + 10; };
    for (size_t i = 0; i < digits.size(); i += 2) variable.initial += char(digit(i) << 4 | digit(i + 1));
  }
  return variables;
}
}  // namespace

int position_in(const char* words, const std::string& word) {
  for (int position = 0; *words; ++position) {
    const size_t length = strcspn(words, " ");
    if (length == word.size() && !memcmp(words, word.data(), length)) return position;
    words += length + (words[length] == ' ');
  }
  return -1;
}

#pragma GCC visibility push(default)
extern "C" {
Program* read_program(const char* listing) {
  Reader reader{listing};
  Program& program = *new Program;
  program.constants.resize(reader.number());
  for (Row& row : program.constants) {
    const u64 value = reader.number();
    for (u64& lane : row.lane) lane = value;
  }
  program.sites.resize(reader.number());
  for (std::string& site : program.sites) site = reader.text();
  program.globals = read_variables(reader);
  program.shared = read_variables(reader);
  program.functions.resize(reader.number());
  for (Function& function : program.functions) {
    function = {u32(reader.number()), u32(reader.number()), u32(reader.number()), u32(reader.number())};
    function.parameters.resize(reader.number());
    for (Slice& parameter : function.parameters) parameter = {u32(reader.number()), u32(reader.number())};
  }
  std::vector<Instruction> forms(reader.number());
  for (Instruction& form : forms) {
    const std::string opcode = reader.text();
    decode(form, opcode, reader.text());
  }
  program.code.resize(reader.number());
  std::vector<int> starts;
  for (Instruction& in : program.code) {
    in = forms[reader.number()];
    in.guard = reader.number(), in.guard_negated = reader.number(), in.site = reader.number(),
    in.argument = reader.number();
    in.result_count = reader.number(), in.source_count = reader.number();
    starts.push_back(program.operands.size());
    for (int i = 0; i < in.result_count + in.source_count; ++i) program.operands.push_back(reader.number());
    program.operands.insert(program.operands.end(), 4,
                            -1);  // a source that is left out reads as constant -1, which is 0
  }
  for (size_t i = 0; i < starts.size(); ++i) {
    program.code[i].results = &program.operands[starts[i]];
    program.code[i].sources = program.code[i].results + program.code[i].result_count;
  }
  return &program;
}

void free_program(Program* program) { delete program; }
}
#pragma GCC visibility pop
