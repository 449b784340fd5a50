// What lanes of a warp do together: shuffles, votes, matches, reductions and __syncwarp.
//
// A lane leaves its Offer and waits until all the lanes of its mask have left theirs, perhaps in other branches.
// Lanes that have returned are excused.
#include "races.h"

namespace {
void offer(Warp& warp, const Instruction& in, Mask mask) {
  const int members = in.sources[in.source_count - 1], value = in.sources[0];
  for (int i = in.source_count > 1; i < in.source_count; ++i)
    warp.require_set(in, in.sources[i], mask, "a lane or a mask");
  warp.spoil(value, mask);
  const u32 origin = value >= 0 && warp.origins[value] ? warp.origins[value] : in.site * ORIGINS + FROM_REGISTER;
  FOR_LANES(lane, mask) {
    warp.offers[lane] = {&in, Mask(warp[members][lane]), warp[value][lane], bool(warp.unset[value] >> lane & 1),
                         origin};
    if (!(warp.offers[lane].members >> lane & 1))
      warp.fault(lane, "deadlock", "its own lane is missing from mask 0x%08x%s", warp.offers[lane].members,
                 warp.at(in, lane).c_str());
  }
  warp.launch->steps += 16;
  const Mask were_waiting = warp.at_exchange;
  warp.at_exchange |= mask;
  warp.settle_exchanges();
  if (were_waiting || warp.at_exchange) warp.park(warp.at_exchange & mask, warp.pc);
}

void shuffle(Warp& warp, Mask group) {
  FOR_LANES(lane, group) {
    const Instruction& in = *warp.offers[lane].instruction;
    const int self = lane, distance = warp.read(lane, in.sources[1]) & 31, limits = warp.read(lane, in.sources[2]);
    const int segment = limits >> 8 & 31, bound = (self & segment) | (limits & 31 & ~segment);
    const int choices[] = {self - distance, self + distance, self ^ distance, (self & segment) | (distance & ~segment)};
    const bool in_range = in.variant ? choices[in.variant] <= bound : choices[0] >= bound;
    const int from = in_range ? choices[in.variant] : self;
    const Offer& offered = warp.offers[from];
    if (group >> from & 1) warp.write(lane, in.results[0], offered.value, offered.unset, offered.origin);
    else warp.write(lane, in.results[0], ~0ull, true, in.site * ORIGINS + FROM_LANE);
    if (in.result_count > 1) warp.write(lane, in.results[1], in_range);
  }
}

// Gives each lane its results, which are unset if any lane's offer was.
template <class Value>
void answer(Warp& warp, Mask group, Value value, bool second = false) {
  const Offer* unset = nullptr;
  FOR_LANES(lane, group)
    if (warp.offers[lane].unset) unset = &warp.offers[lane];
  FOR_LANES(lane, group) {
    const Instruction& in = *warp.offers[lane].instruction;
    warp.write(lane, in.results[0], value(lane), unset, unset ? unset->origin : 0);
    if (in.result_count > 1) warp.write(lane, in.results[1], second, unset, unset ? unset->origin : 0);
  }
}

const Instruction& leader(const Warp& warp, Mask group) { return *warp.offers[__builtin_ctz(group)].instruction; }

void vote(Warp& warp, Mask group) {
  Mask ayes = 0;
  FOR_LANES(lane, group) ayes |= (warp.offers[lane].value & 1) << lane;
  const Mask outcomes[] = {ayes == group, ayes != 0, ayes == group || !ayes, ayes};
  // The bits of a ballot that come from unset lanes may yet be masked off.
  if (leader(warp, group).variant == 3) {
    Mask unset = 0;
    FOR_LANES(lane, group) unset |= Mask(warp.offers[lane].unset) << lane;
    if (unset != group)
      FOR_LANES(lane, group) warp.offers[lane].unset = false;
  }
  answer(warp, group, [&, variant = leader(warp, group).variant](int) { return outcomes[variant]; });
}

Mask lanes_matching(const Warp& warp, Mask group, int lane) {
  const u64 kept = leader(warp, group).type.mask();
  Mask same = 0;
  FOR_LANES(other, group) same |= Mask(!((warp.offers[other].value ^ warp.offers[lane].value) & kept)) << other;
  return same;
}

void match_any(Warp& warp, Mask group) {
  answer(warp, group, [&](int lane) { return lanes_matching(warp, group, lane); });
}

void match_all(Warp& warp, Mask group) {
  const bool same = lanes_matching(warp, group, __builtin_ctz(group)) == group;
  answer(warp, group, [&](int) { return same ? group : 0; }, same);
}

void reduce(Warp& warp, Mask group) {
  const Instruction& in = leader(warp, group);
  u64 total = warp.offers[__builtin_ctz(group)].value;
  FOR_LANES(lane, group & (group - 1)) total = in.formula(in, total, warp.offers[lane].value, 0, 0);
  answer(warp, group, [&](int) { return total; });
}

void elect(Warp& warp, Mask group) {
  const u32 chosen = __builtin_ctz(group);
  FOR_LANES(lane, group) {
    const Instruction& in = *warp.offers[lane].instruction;
    warp.write(lane, in.results[0], chosen), warp.write(lane, in.results[1], lane == chosen);
  }
}

void synchronise(Warp&, Mask) {}
}  // namespace

void Warp::settle_exchanges() {
  for (Mask unseen = at_exchange; unseen;) {
    const Offer& own = offers[__builtin_ctz(unseen)];
    const Mask group = own.members & live;
    Mask present = 0;
    FOR_LANES(lane, group & at_exchange) {
      const Instruction& other = *offers[lane].instruction;
      present |= Mask(offers[lane].members == own.members && other.exchange == own.instruction->exchange &&
                      other.variant == own.instruction->variant)
                 << lane;
    }
    unseen &= ~present;
    if (present != group) continue;
    own.instruction->exchange(*this, group);
    order_lanes(*this, group, own.instruction->exchange == synchronise);
    at_exchange &= ~group;
  }
}

bool decode_collective(Instruction& in) {
  const std::string& name = in.name;
  const int shuffles = position_in("shfl.up shfl.down shfl.bfly shfl.idx", name);
  const int votes = position_in("vote.all vote.any vote.uniform vote.ballot", name);
  if (shuffles >= 0) in.exchange = shuffle, in.variant = shuffles;
  else if (votes >= 0) in.exchange = vote, in.variant = votes;
  else if (name == "match.any") in.exchange = match_any;
  else if (name == "match.all") in.exchange = match_all;
  else if (name == "elect") in.exchange = elect;
  else if (name == "bar.warp") in.exchange = synchronise;
  else if (after(name, "redux.") && (in.formula = combiner(after(name, "redux."), in.type))) in.exchange = reduce;
  else return false;
  in.run = offer, in.spread = Spread::OWN;
  return true;
}
