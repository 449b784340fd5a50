// Barriers between warps: __syncthreads, the sixteen named barriers, and mbarriers in shared memory.
#include "races.h"

namespace {
// The variants of a barrier instruction. Its sources are the barrier, perhaps a count of threads, and for
// a reduction a predicate.
enum { WAIT, ARRIVE, COUNT, AND, OR };

bool has_count(const Instruction& in) { return in.source_count == 2 + (in.variant >= COUNT); }

void reach_barrier(Warp& warp, const Instruction& in, Mask mask) {
  for (int i = 0; i < in.source_count; ++i) warp.require_set(in, in.sources[i], mask, "a barrier's operand");
  FOR_LANES(lane, mask) warp.offers[lane].instruction = &in, warp.last_store[lane] = 0;
  warp.at_barrier |= mask;
  warp.park(mask, warp.pc);
}

// Whether control can pass from one instruction to another, within a function.
bool reaches(const Program& program, u32 from, u32 to) {
  std::vector<char> seen(program.code.size());
  for (std::vector<u32> pending = {from}; !pending.empty();) {
    u32 pc = pending.back();
    for (pending.pop_back(); !seen[pc]; ++pc) {
      if (pc == to) return true;
      seen[pc] = true;
      const Instruction& in = program.code[pc];
      for (int i = in.source_count > 1; in.run == branch && i < in.source_count; ++i)
        pending.push_back(program.constants[~in.sources[i]][0]);
      if ((in.run == branch || in.run == leave) && !in.guard) break;
    }
  }
  return false;
}

// A card does not wait for threads that have returned, and `if (i >= n) return;` relies on it. But a thread that
// skipped the barrier was meant to take part: one that has run code that comes after it, or had no `return` to take.
void check_for_bypass(Launch& launch, const Barrier& barrier) {
  const Program& program = launch.program;
  const u32 pc = barrier.instruction - program.code.data();
  for (const Warp& warp : launch.warps) {
    FOR_LANES(lane, warp.lanes & ~warp.live) {
      const Warp& waiting = launch.warps[barrier.thread / LANES];
      if (!launch.request.returns_early && barrier.instruction->site)
        waiting.fault(barrier.thread % LANES, "divergent barrier",
                      "divergent barrier: waits%s, but thread %d skipped that barrier",
                      waiting.at(*barrier.instruction, barrier.thread % LANES).c_str(), warp.first + lane);
      const u32 store = warp.last_store[lane];
      if (!store || !launch.harmless_exits.emplace(u64(pc) << 32 | store, true).second) continue;
      if (!reaches(program, pc, store) || reaches(program, store, pc)) continue;
      waiting.fault(barrier.thread % LANES, "divergent barrier",
                    "divergent barrier: waits%s, but thread %d skipped that barrier and went on to write%s",
                    waiting.at(*barrier.instruction, barrier.thread % LANES).c_str(), warp.first + lane,
                    program.sites[program.code[store].site].c_str());
    }
  }
}

void release_barrier(Launch& launch, Barrier& barrier) {
  if (barrier.expected) {
    const auto clock = std::make_shared<const Clock>(std::move(barrier.clock));
    FOR_LANES(index, barrier.waiting) learn(launch.warps[index], launch.warps[index].live, clock);
  } else {
    check_for_bypass(launch, barrier);
    order_block(launch);
  }
  FOR_LANES(index, barrier.waiting) {
    Warp& warp = launch.warps[index];
    const u32 outcomes[] = {0, 0, barrier.votes, barrier.votes == barrier.voters, barrier.votes != 0};
    FOR_LANES(lane, barrier.voters ? warp.live : 0) {
      const Instruction& in = *warp.offers[lane].instruction;
      if (in.result_count) warp.write(lane, in.results[0], outcomes[in.variant]);
    }
    warp.at_barrier = 0, warp.counted = false;
  }
  barrier = {};
}

MemoryBarrier& memory_barrier(Warp& warp, const Instruction& in, int lane, int source = 0) {
  const u64 address = address_of(warp, in, source, lane);
  u64 bits;
  load(warp, in, lane, address, sizeof bits, &bits, GUESS);  // it must be ordered after mbarrier.init
  const auto found = warp.launch->memory_barriers.find(address);
  if (found == warp.launch->memory_barriers.end())
    warp.fault(lane, "unset value", "unset value: uses an mbarrier%s that was never initialised",
               warp.at(in, lane).c_str());
  return found->second;
}

void initialise(Warp& warp, const Instruction& in, Mask mask) {
  FOR_LANES(lane, mask) {
    const u64 address = address_of(warp, in, 0, lane), count = u32(warp.source(in, 2)[lane]);
    store(warp, in, lane, address, sizeof count, &count, false);
    warp.launch->memory_barriers[address] = {s64(count), s64(count), 0};
  }
}

// Returns the state that a wait takes: the phase, and in the low half the arrivals that it lacked.
u64 count_arrivals(Warp& warp, const Instruction& in, int lane, MemoryBarrier& barrier, s64 count) {
  const u64 state = barrier.phase << 32 | barrier.pending;
  ++warp.launch->changes;
  if ((barrier.pending -= count) < 0)
    warp.fault(lane, "divergent barrier", "divergent barrier: arrives at an mbarrier%s more often than it expects",
               warp.at(in, lane).c_str());
  if (barrier.pending) return state;
  ++barrier.phase, barrier.pending = barrier.expected;
  barrier.completed = std::make_shared<const Clock>(barrier.gathered);
  barrier.landed.insert(barrier.landed.end(), barrier.copies.begin(), barrier.copies.end());
  barrier.copies.clear();
  return state;
}

void arrive(Warp& warp, const Instruction& in, Mask mask) {
  FOR_LANES(lane, mask) {
    MemoryBarrier& barrier = memory_barrier(warp, in, lane);
    const u32 count = in.source_count > 2 ? warp.source(in, 2)[lane] : 1;
    if (in.variant) barrier.expected -= count;
    contribute(warp, 1u << lane, barrier.gathered);
    const u64 state = count_arrivals(warp, in, lane, barrier, count);
    if (in.result_count) warp.registers[in.results[0]][lane] = state;
  }
}

// cp.async.mbarrier.arrive: the lane's copies so far have been waited for once this phase has.
void arrive_with_copies(Warp& warp, const Instruction& in, Mask mask) {
  FOR_LANES(lane, mask) {
    MemoryBarrier& barrier = memory_barrier(warp, in, lane);
    for (const AsyncCopy& copy : warp.copies[lane]) record_arrival(warp, lane, copy), barrier.copies.push_back(copy);
    warp.copies[lane].clear();
    contribute(warp, 1u << lane, barrier.gathered);
    if (in.has(MOD(noinc))) count_arrivals(warp, in, lane, barrier, 1);
  }
}

// See `accept_memcpy_async` in `lowering.py`. Its sources are two addresses, a size, and the mbarrier's address.
void bulk_copy(Warp& warp, const Instruction& in, Mask mask) {
  FOR_LANES(lane, mask) {
    MemoryBarrier& barrier = memory_barrier(warp, in, lane, 5);
    for (u32 done = 0; done < u32(warp.source(in, 4)[lane]); done += 16)
      barrier.copies.push_back(begin_copy(warp, in, lane, done, 16, 16));
    contribute(warp, 1u << lane, barrier.gathered);
  }
}

void test_phase(Warp& warp, const Instruction& in, Mask mask) {
  SharedClock completed;
  Mask passed = 0;
  FOR_LANES(lane, mask) {
    MemoryBarrier& barrier = memory_barrier(warp, in, lane);
    const u64 given = warp.source(in, 2)[lane];
    const bool over = (barrier.phase ^ (in.has(MOD(parity)) ? given : given >> 32)) & 1;
    warp.registers[in.results[0]][lane] = over;
    warp.polled |= !over;
    if (!over || !barrier.completed) continue;
    for (const AsyncCopy& copy : barrier.landed) land(*warp.launch, copy);
    barrier.landed.clear();
    if (passed && completed != barrier.completed) learn(warp, passed, completed), passed = 0;
    completed = barrier.completed, passed |= 1u << lane;
  }
  if (passed) learn(warp, passed, completed);
}
}  // namespace

// All of a warp's live lanes are at a barrier instruction. A barrier counts whole warps, as a card's does.
void arrive_at_barrier(Warp& warp) {
  Launch& launch = *warp.launch;
  const int first = __builtin_ctz(warp.live);
  const Instruction& in = *warp.offers[first].instruction;
  const u32 number = warp.read(first, in.sources[0]);
  if (number >= 16)
    warp.fault(first, "out of bounds", "out of bounds: uses barrier %u%s, and a block has 16", number,
               warp.at(in, first).c_str());
  Barrier& barrier = launch.barriers[number];
  const u32 count = has_count(in) ? warp.read(first, in.sources[1]) : 0;
  if (count % LANES)
    warp.fault(first, "divergent barrier", "divergent barrier: waits for %u threads%s, which is not whole warps", count,
               warp.at(in, first).c_str());
  if (!barrier.instruction) barrier.instruction = &in, barrier.thread = warp.first + first, barrier.expected = count;
  FOR_LANES(lane, warp.live) {
    const Instruction& own = *warp.offers[lane].instruction;
    // Warps with different jobs may meet at a barrier with a count, each in its own code. __syncthreads may not.
    const bool one_place = !count && !barrier.expected;
    const Instruction& other = one_place ? *barrier.instruction : in;
    if ((&own != &other && own.has(MOD(aligned)) && other.has(MOD(aligned))) ||
        u32(warp.read(lane, own.sources[0])) != number)
      warp.fault(lane, "divergent barrier", "divergent barrier: waits%s, while thread %d waits at another barrier%s",
                 warp.at(own, lane).c_str(), one_place ? barrier.thread : warp.first + first,
                 launch.program.sites[other.site].c_str());
    if (own.variant >= COUNT) ++barrier.voters, barrier.votes += warp.read(lane, own.sources[own.source_count - 1]) & 1;
  }
  if (barrier.expected) contribute(warp, warp.live, barrier.clock);
  ++barrier.arrived;
  if (in.variant == ARRIVE) warp.at_barrier = 0, ++launch.changes;
  else barrier.waiting |= 1u << warp.first / LANES, warp.counted = true;
}

void release_barriers(Launch& launch) {
  u32 live = 0;
  for (size_t i = 0; i < launch.warps.size(); ++i) live |= u32(launch.warps[i].live != 0) << i;
  for (Barrier& barrier : launch.barriers) {
    if (!barrier.arrived) continue;
    const bool for_all = !barrier.expected || barrier.expected == LANES * launch.warps.size();
    if ((for_all && barrier.waiting == live) || (barrier.expected && barrier.arrived * LANES >= barrier.expected))
      release_barrier(launch, barrier);
  }
}

bool decode_barrier(Instruction& in) {
  const std::string& name = in.name;
  if (const int variant = position_in("barrier barrier.arrive barrier.red.popc barrier.red.and barrier.red.or", name);
      variant >= 0) {
    in.run = reach_barrier, in.variant = variant, in.spread = Spread::OWN;
  } else if (name == "mbarrier.init") in.run = initialise;
  else if (name == "mbarrier.inval")
    in.run = HANDLER {
      FOR_LANES(lane, mask) warp.launch->memory_barriers.erase(address_of(warp, in, 0, lane));
    };
  else if (name == "mbarrier.arrive" || name == "mbarrier.arrive_drop")
    in.run = arrive, in.variant = name == "mbarrier.arrive_drop";
  else if (name == "cp.async.mbarrier.arrive") in.run = arrive_with_copies;
  else if (name == "bulk_copy") in.run = bulk_copy;
  else if (name == "mbarrier.test_wait" || name == "mbarrier.try_wait") in.run = test_phase;
  else if (name == "mbarrier.pending_count")
    in.run = HANDLER { blend(warp.registers[in.results[0]], warp.source(in, 0), mask); };
  return in.run;
}
