// Which lanes run next, and the calls that Python makes.
//
// Of a warp's lanes that can run, those at the earliest instruction do, so lanes that a branch has split meet again
// where its arms end. A warp runs until all its lanes wait, and then the next warp has its turn.
#include <algorithm>
#include <cstdarg>

#include "races.h"

namespace {
constexpr u64 STEPS_BETWEEN_PAUSES = 1 << 22;  // so that Python can see a Ctrl-C
constexpr u64 ROUNDS_BETWEEN_SAMPLES = 64;

void use_frame(Warp& warp, u32 depth) {
  Frame& frame = *warp.frames[depth];
  warp.depth = depth;
  warp.registers = frame.registers.data();
  warp.unset = frame.unset.data() + warp.launch->program.constants.size();
  warp.origins = frame.origins.data();
}

// Chooses the lanes that run next. Those deeper in calls go first. False if none can.
bool choose_lanes(Warp& warp) {
  const Mask ready = warp.live & ~(warp.at_barrier | warp.at_exchange | warp.at_matrix | warp.yielded);
  if (!ready) return false;
  u64 keys[LANES], first = ~0ull, second = ~0ull;
  for (int lane = 0; lane < LANES; ++lane)
    keys[lane] = ready >> lane & 1 ? u64(~warp.depths[lane]) << 32 | warp.pcs[lane] : ~0ull;
  for (u64 key : keys) first = std::min(first, key);
  for (u64 key : keys) second = std::min(second, key == first ? ~u64(0) : key);
  warp.active = 0;
  for (int lane = 0; lane < LANES; ++lane) warp.active |= Mask(keys[lane] == first) << lane;
  warp.pc = first;
  warp.rejoin = second >> 32 == first >> 32 ? u32(second) : ~0u;
  use_frame(warp, ~u32(first >> 32));
  return true;
}

[[gnu::noinline]] void spread_unset(Warp& warp, const Instruction& in, Mask mask) {
  Mask any = 0, all = mask;
  u32 origin = 0;
  for (int i = in.source_count; i--;) {
    const int source = in.sources[i];
    if (source < 0) continue;
    warp.spoil(source, mask);
    any |= warp.unset[source], all &= warp.unset[source];
    if (warp.unset[source] & mask) origin = warp.origins[source];
  }
  const Mask a = warp.unset[in.sources[0]], b = warp.unset[in.sources[1]];
  Mask unset = any;
  if (in.spread == Spread::ALL) {
    unset = all;
  } else if (in.spread == Spread::SUBTRACT) {
    unset = a & ~b;
  } else if (in.spread == Spread::SELECT) {
    const Mask first = true_lanes(warp.source(in, 2));
    unset = warp.unset[in.sources[2]] | (a & first) | (b & ~first);
  } else if (in.spread == Spread::AND || in.spread == Spread::OR) {
    const Mask flip = in.spread == Spread::AND ? ALL_LANES : 0;
    unset &= ~((~a & (true_lanes(warp.source(in, 0)) ^ flip)) | (~b & (true_lanes(warp.source(in, 1)) ^ flip)));
  }
  if (!origin && in.spread != Spread::COPY) origin = in.site * ORIGINS + FROM_REGISTER;
  for (int i = 0; i < in.result_count; ++i) {
    warp.mark(in.results[i], mask, unset & mask);
    if (unset & mask) warp.origins[in.results[i]] = origin;
  }
}

// Runs a warp until all its lanes wait, or until it is time to pause. Returns whether they all wait.
bool run_warp(Warp& warp) {
  Launch& launch = *warp.launch;
  const Instruction* code = launch.program.code.data();
  while (choose_lanes(warp)) {
    do {
      const Instruction& in = code[warp.pc++];
      Mask mask = warp.active;
      ++launch.steps;
      if (in.guard) {
        warp.require_set(in, in.guard, mask, "a condition");
        mask &= true_lanes(warp[in.guard]) ^ (in.guard_negated ? ALL_LANES : 0);
        if (!mask) continue;
      }
      if (in.spread != Spread::OWN) {
        Mask unset = 0;
        for (int i = 0; i < in.source_count; ++i) unset |= warp.unset[in.sources[i]];
        if (unset & mask) spread_unset(warp, in, mask);
        else
          for (int i = 0; i < in.result_count; ++i) warp.unset[in.results[i]] &= ~mask;
      }
      in.run(warp, in, mask);
    } while (warp.pc < warp.rejoin);
    warp.park(warp.active, warp.pc);
    if (launch.steps >= launch.pause_at) return false;
  }
  return true;
}

// Shared memory is often unset only because a barrier is missing, and its writer has yet to run. The race says
// more, and does not depend on the order of the threads, so those that are still due get their turn.
Stop race_behind(Launch& launch, const Stop& unset) {
  launch.pause_at = launch.steps + STEPS_BETWEEN_PAUSES;
  launch.warps[launch.turn].yielded |= launch.warps[launch.turn].active;
  for (size_t due = launch.turn; due < launch.warps.size();) {
    Warp& warp = launch.warps[due];
    try {
      run_warp(warp), ++due;
    } catch (const Stop& stop) {
      if (stop.kind == "race") return stop;
      if (!(warp.active & ~warp.yielded)) ++due;
      warp.yielded |= warp.active;
    }
  }
  return unset;
}

void start_block(Launch& launch) {
  order_block(launch);
  launch.block_starts.push_back(launch.block_began = launch.now);
  launch.acquired = 0;
  launch.fenced[0].clear(), launch.fenced[1].clear(), launch.published.reset();
  launch.memory_barriers.clear();
  launch.clear_shared_memory();
  ++launch.changes;
  for (Warp& warp : launch.warps) {
    warp.live = warp.lanes;
    warp.at_barrier = warp.at_exchange = warp.at_matrix = warp.yielded = 0;
    warp.counted = warp.polled = false;
    warp.idleness = 0;
    for (int lane = 0; lane < LANES; ++lane)
      warp.copies[lane].clear(), warp.committed[lane] = warp.last_store[lane] = 0;
    warp.enter(warp.live, 0, 0);
  }
  for (Barrier& barrier : launch.barriers)
    if (barrier.instruction) barrier = {};
  launch.block_started = true;
}

u64 hash_of_registers(const Launch& launch) {
  u64 hash = 0;
  auto mix = [&](u64 word) { hash = (hash ^ word ^ hash >> 29) * 0x9e3779b97f4a7c15; };
  for (const Warp& warp : launch.warps) {
    mix(warp.live), mix(warp.at_barrier), mix(warp.at_exchange);
    FOR_LANES(lane, warp.live) mix(warp.pcs[lane]);
    for (const auto& frame : warp.frames)
      for (const Row& row : frame->registers)
        for (u64 word : row.lane) mix(word);
  }
  return hash;
}

// A block that changes no memory, and comes back to a state that it was in before, will do so for ever.
// The state is compared with one that is renewed at each power of two, which finds a cycle of any length.
void check_for_endless_loop(Launch& launch) {
  if (launch.changes != launch.changes_seen) {
    launch.changes_seen = launch.changes, launch.idle_rounds = launch.idle_state = 0,
    launch.polls_global_memory = false;
    return;
  }
  if (++launch.idle_rounds % ROUNDS_BETWEEN_SAMPLES) return;
  const u64 state = hash_of_registers(launch);
  if (state != launch.idle_state) {
    if (!(launch.idle_rounds & (launch.idle_rounds - 1))) launch.idle_state = state;
    return;
  }
  if (launch.polls_global_memory && launch.block + 1 < launch.blocks())
    throw Stop{"unsupported",
               format("grid-wide barriers (block %lu waits for a later block, and blocks run one after another)",
                      launch.block)};
  for (const bool any_lane : {false, true})
    for (const Warp& warp : launch.warps)
      FOR_LANES(lane, any_lane ? warp.live : warp.yielded)
        warp.fault(lane, "endless loop",
                   "endless loop: is still running%s, and nothing that it reads can change any more",
                   warp.at(launch.program.code[warp.looped_at], lane).c_str());
}

[[noreturn]] void report_deadlock(const Launch& launch) {
  for (const Warp& warp : launch.warps) {
    FOR_LANES(lane, warp.at_exchange)
      warp.fault(lane, "deadlock", "deadlock: waits%s for lanes of mask 0x%08x that never arrive",
                 warp.at(*warp.offers[lane].instruction, lane).c_str(), warp.offers[lane].members);
    FOR_LANES(lane, warp.at_matrix)
      warp.fault(lane, "deadlock",
                 "deadlock: waits at a matrix instruction%s, which all 32 lanes of its warp must reach",
                 warp.at(launch.program.code[warp.pcs[lane]], lane).c_str());
  }
  for (const Warp& warp : launch.warps)
    FOR_LANES(lane, warp.at_barrier)
      warp.fault(lane, "deadlock", "deadlock: waits at a barrier%s for threads that never arrive",
                 warp.at(*warp.offers[lane].instruction, lane).c_str());
  __builtin_unreachable();
}

// Every warp has had a turn.
void end_round(Launch& launch) {
  Mask live = 0, ready = 0;
  for (const Warp& warp : launch.warps)
    live |= warp.live, ready |= warp.live & ~(warp.at_barrier | warp.at_exchange | warp.at_matrix);
  if (!live) {
    launch.block_started = false, ++launch.block;
    return;
  }
  if (!ready) report_deadlock(launch);
  check_for_endless_loop(launch);
  for (Warp& warp : launch.warps) warp.yielded = 0;
}

std::string format_list(const char* pattern, va_list values) {
  char text[2048];
  vsnprintf(text, sizeof text, pattern, values);
  return text;
}

// A launch that can start again, and what it leaves for Python.
struct Session {
  std::unique_ptr<Launch> launch;
  Stop stop;
  bool finished = false;
};

// Most arrays are only read or only written, and their reads need no records. One that turns out to be both is
// nearly always found in the first warp, so the launch just starts again. If that wastes much, it does so only once.
void restart(Session& session, const Region* region) {
  Launch& old = *session.launch;
  old.undo();
  auto fresh = std::make_unique<Launch>(old.program, old.request);
  for (size_t i = 0; i < old.array_regions.size(); ++i) {
    const Region& before = *old.array_regions[i];
    fresh->array_regions[i]->tracks_reads =
        before.tracks_reads || &before == region || old.steps > STEPS_BETWEEN_PAUSES;
  }
  session.launch = std::move(fresh);
}
}  // namespace

std::string format(const char* pattern, ...) {
  va_list values;
  va_start(values, pattern);
  const std::string text = format_list(pattern, values);
  va_end(values);
  return text;
}

void Warp::fault(int lane, const char* kind, const char* pattern, ...) const {
  va_list values;
  va_start(values, pattern);
  const std::string text = format_list(pattern, values);
  va_end(values);
  throw Stop{kind, format("thread %d of block %lu: %s", first + lane, launch->block, text.c_str())};
}

// Code from a header that was not inlined has no line of the user's, so its caller's stands for it.
std::string Warp::at(const Instruction& in, int lane) const {
  u32 site = in.site;
  for (u32 caller = depths[lane]; !site && caller; --caller)
    site = launch->program.code[frames[caller]->return_to[lane] - 1].site;
  return launch->program.sites[site];
}

void Warp::park(Mask parked, u32 at) {
  for (int lane = 0; lane < LANES; ++lane) pcs[lane] = parked >> lane & 1 ? at : pcs[lane];
  active &= ~parked;
  rejoin = 0;
}

void Warp::enter(Mask entering, u32 new_depth, u32 index) {
  const Function& function = launch->program.functions[index];
  const size_t constant_count = launch->program.constants.size();
  if (new_depth == frames.size()) frames.emplace_back(new Frame());
  Frame& frame = *frames[new_depth];
  if (frame.registers.size() < function.registers) {
    frame.registers.resize(function.registers), frame.origins.resize(function.registers);
    frame.unset.resize(constant_count + function.registers);
  }
  for (u32 i = 0; i < function.registers; ++i) frame.unset[constant_count + i] |= entering;
  std::fill_n(frame.origins.begin(), function.registers, 0);
  launch->steps += 8 + function.registers / 64 + (function.parameter_bytes + function.local_bytes) / 16;
  FOR_LANES(lane, entering) pcs[lane] = function.start, depths[lane] = new_depth, frame.function[lane] = index;
  for (int part = 0; part < 2; ++part) {
    const size_t size = part ? function.local_bytes : function.parameter_bytes;
    if (!size && !new_depth) continue;
    FOR_LANES(lane, entering) {
      frame.memory[part][lane].assign(2 * size, UNSET);
      std::fill_n(frame.memory[part][lane].begin(), size, JUNK);
    }
  }
}

void Warp::write(int lane, int result, u64 value, bool is_unset, u32 origin) {
  Frame& frame = *frames[depths[lane]];
  frame.registers[result][lane] = value;
  Mask& bits = frame.unset[launch->program.constants.size() + result];
  bits = (bits & ~(1u << lane)) | Mask(is_unset) << lane;
  if (is_unset) frame.origins[result] = origin;
}

// A register that was never written gets its junk only when it is read.
void Warp::spoil(int operand, Mask mask) {
  if (unset[operand] & mask && !origins[operand])
    FOR_LANES(lane, unset[operand] & mask) registers[operand][lane] = ~0ull;
}

void Warp::unset_fault(const Instruction& in, int operand, int lane, const char* use) {
  static const char* const CAUSES[] = {
      "a variable that was never set, and is used", "shared memory that was never set, and is read",
      "local memory that was never set, and is read", "a lane that takes no part in the shuffle",
      "code that divides an integer by zero"};
  const std::string& there = launch->program.sites[origins[operand] / ORIGINS];
  fault(lane, "unset value", "unset value: %s%s depends on %s%s", use, at(in, lane).c_str(),
        CAUSES[origins[operand] % ORIGINS], there.empty() ? " here" : there.c_str());
}

Launch::Launch(const Program& program, const Request& request)
    : program(program),
      request(request),
      threads(request.block[0] * request.block[1] * request.block[2]),
      warps((threads + LANES - 1) / LANES) {
  for (size_t i = 0; i < warps.size(); ++i) {
    Warp& warp = warps[i];
    warp.launch = this, warp.constants = program.constants.data(), warp.first = i * LANES;
    warp.lanes = ALL_LANES >> std::max(0, warp.first + LANES - threads);
  }
  place_memory();
}

bool Launch::advance() {
  pause_at = std::min(steps + STEPS_BETWEEN_PAUSES, request.step_limit + 1);
  while (block < blocks() && steps < pause_at) {
    if (!block_started) start_block(*this);
    Warp& warp = warps[turn];
    try {
      if (!run_warp(warp)) break;
    } catch (const Stop& stop) {
      throw stop.kind == "unset value" ? race_behind(*this, stop) : stop;
    }
    if (warp.live && warp.at_barrier == warp.live && !warp.counted) arrive_at_barrier(warp);
    release_barriers(*this);
    if (++turn == warps.size()) turn = 0, end_round(*this);
  }
  if (steps > request.step_limit) throw Stop{"too many steps", ""};
  return block < blocks();
}

struct Outcome {
  const char *stop_kind, *stop_message, *printed;
  u64 printed_bytes, steps;
  const s64* trace;
  u64 trace_words;
};

#pragma GCC visibility push(default)
extern "C" {
Session* start_launch(const Program* program, const Request* request) {
  try {
    return new Session{std::make_unique<Launch>(*program, *request)};
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

// Runs for a few hundredths of a second. Returns whether there is more to do, and otherwise fills in `outcome`.
bool advance_launch(Session* session, Outcome* outcome) {
  try {
    try {
      if (session->launch->advance()) return true;
      session->finished = true;
    } catch (const Restart& again) {
      restart(*session, again.region);
      return true;
    }
  } catch (const Stop& stop) {
    session->stop = stop;
  } catch (const std::bad_alloc&) {
    session->stop = {"too much work", "needs more memory than this machine has"};
  }
  const Launch& launch = *session->launch;
  *outcome = {session->stop.kind.c_str(),
              session->stop.message.c_str(),
              launch.printed.data(),
              launch.printed.size(),
              launch.steps,
              launch.trace.data(),
              launch.trace.size()};
  return false;
}

// A launch that did not finish leaves its arrays as they were.
void end_launch(Session* session) {
  if (!session->finished) session->launch->undo();
  delete session;
}
}
#pragma GCC visibility pop
