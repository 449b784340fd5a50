// What the driver provides to a kernel (printf, assert, malloc and free), and the checks that Numba kernels ask for.
// `listing.py` wraps each of the driver's functions round one of these instructions.
#include <cstdio>

#include "machine.h"

namespace {
constexpr size_t MAX_PRINTED_BYTES = 1 << 26, HEAP_BYTES = 8 << 20;  // a card's heap has 8 MiB by default

std::string read_string(Warp& warp, const Instruction& in, int lane, u64 address) {
  std::string text;
  for (char letter; load(warp, in, lane, address++, 1, &letter), letter;) text += letter;
  return text;
}

template <class Value>
void append(std::string& text, const std::string& conversion, Value value) {
  const int size = snprintf(nullptr, 0, conversion.c_str(), value);
  if (size < 0 || size_t(size) > MAX_PRINTED_BYTES) return;
  const size_t start = text.size();
  text.resize(start + size);
  snprintf(&text[start], size + 1, conversion.c_str(), value);
}

// The arguments lie in memory, each aligned to its size. Returns how many there were.
int print(Warp& warp, const Instruction& in, int lane, const std::string& pattern, u64 arguments) {
  std::string& text = warp.launch->printed;
  int count = 0;
  auto next = [&](u32 size) {
    u64 value = 0;
    arguments = (arguments + size - 1) & -u64(size);
    load(warp, in, lane, arguments, size, &value);
    return ++count, arguments += size, value;
  };
  for (const char* at = pattern.c_str(); *at;) {
    if (*at != '%') {
      text += *at++;
      continue;
    }
    const char* start = at++;
    std::string conversion = "%";
    for (; *at && strchr("-+ #0123456789.*", *at); ++at)
      conversion += *at == '*' ? std::to_string(s32(next(4))) : std::string(1, *at);
    bool wide = false;
    for (; *at && strchr("hlzjt", *at); ++at) *at == 'h' ? void(conversion += 'h') : void(wide = true);
    const char letter = *at ? *at++ : '?';
    if (letter == '%') text += '%';
    else if (strchr("diouxX", letter) && wide) append(text, conversion + "ll" + letter, next(8));
    else if (strchr("diouxXc", letter)) append(text, conversion + letter, u32(next(4)));
    else if (strchr("aAeEfFgG", letter)) append(text, conversion + letter, as_f64(next(8)));
    else if (letter == 'p') append(text, conversion + letter, (void*)next(8));
    else if (letter != 's') text.append(start, at);
    else if (const u64 string = next(8)) append(text, conversion + letter, read_string(warp, in, lane, string).c_str());
    else text += "(null)";
  }
  if (text.size() > MAX_PRINTED_BYTES)
    throw Stop{"too much work", format("prints over %zu MiB", MAX_PRINTED_BYTES >> 20)};
  return count;
}

void run_printf(Warp& warp, const Instruction& in, Mask mask) {
  FOR_LANES(lane, mask)
    warp.registers[in.results[0]][lane] =
        print(warp, in, lane, read_string(warp, in, lane, warp.source(in, 0)[lane]), warp.source(in, 1)[lane]);
}

void fail_assertion(Warp& warp, const Instruction& in, Mask mask) {
  const int lane = __builtin_ctz(mask);
  warp.fault(lane, "assertion", "assertion `%s` failed%s",
             read_string(warp, in, lane, warp.source(in, 0)[lane]).c_str(), warp.at(in, lane).c_str());
}

void allocate(Warp& warp, const Instruction& in, Mask mask) {
  Launch& launch = *warp.launch;
  FOR_LANES(lane, mask) {
    const u64 size = warp.source(in, 0)[lane];
    const bool fits = size <= HEAP_BYTES - launch.heap_bytes && launch.globals.size() < 1 << 20;
    warp.registers[in.results[0]][lane] =
        fits ? launch.add_global({"a block from malloc", std::string(size, JUNK), size, true}).address : 0;
    if (fits) launch.heap_bytes += size, launch.steps += 64 + size / 64;
  }
}

void deallocate(Warp& warp, const Instruction& in, Mask mask) {
  Launch& launch = *warp.launch;
  FOR_LANES(lane, mask) {
    const u64 address = warp.source(in, 0)[lane], slot = ((address - window_start(GLOBALS)) >> GLOBAL_SLOT_BITS) - 1;
    if (!address) continue;
    if (slot < launch.program.globals.size() || slot >= launch.globals.size() ||
        launch.globals[slot]->address != address || !launch.globals[slot]->writable)
      warp.fault(lane, "out of bounds", "frees a pointer that malloc did not give, or frees it twice%s",
                 warp.at(in, lane).c_str());
    launch.heap_bytes -= launch.globals[slot]->size;
    *launch.globals[slot] = {address, 0, nullptr, "a block that was freed", false};
  }
}

// raise status, number: see `numba_compile.py`.
void raise_exception(Warp& warp, const Instruction& in, Mask mask) {
  FOR_LANES(lane, mask)
    if (s32(warp.source(in, 0)[lane]) > 0)
      warp.fault(lane, "exception", "raised exception %d", s32(warp.source(in, 1)[lane]));
}

// check_index index, extent, axis
void check_index(Warp& warp, const Instruction& in, Mask mask) {
  FOR_LANES(lane, mask & ~warp.unset[in.sources[0]]) {
    const u64 index = warp.source(in, 0)[lane], extent = warp.source(in, 1)[lane];
    if (index >= extent)
      warp.fault(lane, "out of bounds", "out of bounds: uses index %ld%s on axis %d, which has %lu elements", index,
                 warp.at(in, lane).c_str(), int(warp.source(in, 2)[lane]), extent);
  }
}
}  // namespace

bool decode_system_call(Instruction& in) {
  static constexpr Handler HANDLERS[] = {run_printf, fail_assertion,  allocate,
                                         deallocate, raise_exception, check_index};
  const int index = position_in("vprintf __assertfail malloc free raise check_index", in.name);
  if (index >= 0) in.run = HANDLERS[index];
  return in.run;
}
