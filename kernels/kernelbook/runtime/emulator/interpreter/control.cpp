// Branches, calls and returns, and the special registers.
#include "machine.h"

namespace {
constexpr u32 MAX_CALL_DEPTH = 1024;
// Lanes that loop and change no memory let the others run: soon if they poll, and in the end if they do not.
constexpr u32 IDLENESS_TO_YIELD = 4096, IDLENESS_OF_A_POLL = 512;

void exit_lanes(Warp& warp, const Instruction&, Mask mask) {
  warp.park(mask, warp.pc);
  warp.live &= ~mask;
  if (warp.at_exchange) warp.settle_exchanges();
}

// Copies a parameter, with the states of its bytes.
void pass(std::vector<u8>& to, u32 to_offset, const std::vector<u8>& from, u32 from_offset, u32 size) {
  for (int half = 0; half < 2; ++half)
    memcpy(&to[half * to.size() / 2 + to_offset], &from[half * from.size() / 2 + from_offset], size);
}

// Its sources are the function, the number of results, and then the offset and size of each result and argument.
void call(Warp& warp, const Instruction& in, Mask mask) {
  const Program& program = warp.launch->program;
  warp.require_set(in, in.sources[0], mask, "a function pointer");
  warp.park(mask, warp.pc);
  const u32 depth = warp.depth + 1, count = in.source_count / 2 - 1;
  while (mask) {
    const int leader = __builtin_ctz(mask);
    const u64 pointer = warp.source(in, 0)[leader], index = pointer - window_start(FUNCTIONS);
    Mask same = 0;
    FOR_LANES(lane, mask) same |= Mask(warp.source(in, 0)[lane] == pointer) << lane;
    mask &= ~same;
    bool fits = index && index < program.functions.size() && program.functions[index].parameters.size() == count;
    for (u32 i = 0; fits && i < count; ++i)
      fits = program.functions[index].parameters[i].size == warp.source(in, 3 + 2 * i)[0];
    if (!fits)
      warp.fault(leader, "out of bounds", "calls through a pointer to no function of that type%s",
                 warp.at(in, leader).c_str());
    if (depth > MAX_CALL_DEPTH)
      warp.fault(leader, "stack overflow", "stack overflow: calls are nested over %u deep%s", MAX_CALL_DEPTH,
                 warp.at(in, leader).c_str());
    warp.enter(same, depth, index);
    FOR_LANES(lane, same) {
      warp.frames[depth]->return_to[lane] = warp.pc;
      for (u32 i = warp.source(in, 1)[0]; i < count; ++i) {
        const Slice parameter = program.functions[index].parameters[i];
        pass(warp.frames[depth]->memory[0][lane], parameter.offset, warp.frames[depth - 1]->memory[0][lane],
             warp.source(in, 2 + 2 * i)[0], parameter.size);
      }
    }
  }
}

template <class Value>
void set_each(Warp& warp, const Instruction& in, Mask mask, Value value) {
  Row row;
  for (int lane = 0; lane < LANES; ++lane) row[lane] = value(lane);
  blend(warp.registers[in.results[0]], row, mask);
}

int axis(const Instruction& in) { return in.has(MOD(z)) ? 2 : in.has(MOD(y)); }

u32 coordinate(u32 index, const u64* sizes, int axis) {
  return axis == 0   ? index % u32(sizes[0])
         : axis == 1 ? index / u32(sizes[0]) % u32(sizes[1])
                     : index / u32(sizes[0] * sizes[1]);
}

void thread_index(Warp& warp, const Instruction& in, Mask mask) {
  const u64* sizes = warp.launch->request.block;
  if (sizes[0] % LANES)
    return set_each(warp, in, mask, [&](int lane) { return coordinate(warp.first + lane, sizes, axis(in)); });
  const u32 first = coordinate(warp.first, sizes, axis(in)), step = !axis(in);
  set_each(warp, in, mask, [=](int lane) { return first + step * lane; });
}

// The special registers that are the same for a whole warp, in the order of `uniform_value`.
constexpr char UNIFORM[] =
    "%ntid %ctaid %nctaid %warpid %nwarpid %smid %nsmid %gridid %dynamic_smem_size %total_smem_size "
    "%clock %clock64 %globaltimer %globaltimer_lo %parameters %locals";

u64 uniform_value(Warp& warp, const Instruction& in) {
  Launch& launch = *warp.launch;
  size_t total = 0;
  switch (in.variant) {
    case 0:
      return launch.request.block[axis(in)];
    case 1:
      return coordinate(launch.block, launch.request.grid, axis(in));
    case 2:
      return launch.request.grid[axis(in)];
    case 3:
      return warp.first / LANES;
    case 4:
      return 64;
    case 5:
      return 0;
    case 6:
    case 7:
      return 1;
    case 8:
      return launch.request.shared_bytes;
    case 9:
      for (const auto& region : launch.shared) total += region->size;
      return total;
    case 10:
    case 11:
    case 12:
    case 13:
      return ++launch.changes, launch.steps;  // a loop that watches the clock is not stuck
    // The start of this call's parameters, or of its local arrays.
    default:
      return u64(2 * warp.depth + 1 + (in.variant == 15)) << SLOT_BITS;
  }
}
}  // namespace

// With several targets it is brx.idx, whose first source chooses among them.
void branch(Warp& warp, const Instruction& in, Mask mask) {
  Launch& launch = *warp.launch;
  if (in.source_count > 1) {
    warp.require_set(in, in.sources[0], mask, "a condition");
    FOR_LANES(lane, mask) {
      const u32 index = warp.source(in, 0)[lane];
      if (index >= in.source_count - 1u)
        warp.fault(lane, "out of bounds", "out of bounds: jumps to case %u of %d%s", index, in.source_count - 1,
                   warp.at(in, lane).c_str());
      warp.park(1u << lane, warp.source(in, 1 + index)[0]);
    }
    return;
  }
  const u32 target = warp.source(in, 0)[0];
  if (target < warp.pc) {
    if (launch.steps >= launch.pause_at) warp.rejoin = 0;
    warp.idleness = launch.changes != warp.changes_seen ? 0 : warp.idleness + (warp.polled ? IDLENESS_OF_A_POLL : 1);
    warp.changes_seen = launch.changes, warp.polled = false, warp.looped_at = warp.pc - 1;
    if (warp.idleness >= IDLENESS_TO_YIELD) {
      warp.idleness = 0, warp.yielded |= mask;
      return warp.park(mask, target);
    }
  }
  if (mask == warp.active) warp.pc = target;
  else warp.park(mask, target);
}

void leave(Warp& warp, const Instruction& in, Mask mask) {
  if (!warp.depth || in.variant) return exit_lanes(warp, in, mask);
  const Program& program = warp.launch->program;
  Frame &callee = *warp.frames[warp.depth], &caller = *warp.frames[warp.depth - 1];
  warp.park(mask, 0);
  FOR_LANES(lane, mask) {
    const Instruction& called = program.code[callee.return_to[lane] - 1];
    for (u32 i = 0; i < warp.source(called, 1)[0]; ++i) {
      const Slice result = program.functions[callee.function[lane]].parameters[i];
      pass(caller.memory[0][lane], warp.source(called, 2 + 2 * i)[0], callee.memory[0][lane], result.offset,
           result.size);
    }
    warp.pcs[lane] = callee.return_to[lane], --warp.depths[lane];
  }
}

bool decode_control(Instruction& in) {
  const std::string& name = in.name;
  if (const int index = position_in(UNIFORM, name); index >= 0) {
    in.variant = index;
    return in.run = HANDLER { set_each(warp, in, mask, [value = uniform_value(warp, in)](int) { return value; }); };
  }
  if (const int index = position_in("%laneid %lanemask_eq %lanemask_lt %lanemask_le %lanemask_gt %lanemask_ge", name);
      index >= 0) {
    in.variant = index;
    return in.run = HANDLER {
      FOR_LANES(lane, mask) {
        const Mask own = 1u << lane, values[] = {lane, own, own - 1, own | (own - 1), ~(own | (own - 1)), ~(own - 1)};
        warp.registers[in.results[0]][lane] = values[in.variant];
      }
    };
  }
  if (name == "%tid") return in.run = thread_index;
  if (name == "activemask") return in.run = HANDLER { set_each(warp, in, mask, [=](int) { return mask; }); };
  if (name == "bra" || name == "brx.idx") in.run = branch;
  else if (name == "ret" || name == "exit") in.run = leave, in.variant = name == "exit";
  else if (name == "call") in.run = call;
  else if (name == "nanosleep") in.run = HANDLER { warp.polled = true; };
  else if (name == "trap" || name == "brkpt")
    in.run = HANDLER {
      warp.fault(__builtin_ctz(mask), "trap", "reached a trap%s", warp.at(in, __builtin_ctz(mask)).c_str());
    };
  else return false;
  in.spread = Spread::OWN;
  return true;
}
