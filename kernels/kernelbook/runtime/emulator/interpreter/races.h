// Finding races, by happens-before, so that the verdict does not depend on the order in which threads ran.
//
// Two accesses race if different threads make them to one byte, one changes it, they are not both atomic, and
// nothing orders them. Time is a counter that ticks at each synchronisation. An access leaves a Record of its
// thread and time, and each thread knows up to what time each other thread's accesses are over.
//
// A cell of memory keeps at most six records: the write that gave it its value, the latest write that repeated
// that value, and two each of its atomics and its reads. What is dropped can hide a race, but never invent one.
#pragma once
#include "machine.h"

// Checks an access against the earlier ones, and records it. A write comes with the bytes that it is about to store.
// Returns the time of the latest atomic or volatile write to these bytes, for `acquire`.
u32 observe(Warp&, int lane, u32 site, const Place&, u64 address, u32 size, Access, const u8* incoming);
void observe_reads(Warp&, Mask, u32 site, Region&, const Row& addresses, u32 size);  // plain ones

inline Page& page_at(Region& region, u64 address) {
  auto& page = region.pages[address / PAGE_BYTES - region.address / PAGE_BYTES];
  if (!page) page.reset(new Page);
  return *page;
}

// As one word. Setting the bit fields one by one, and then reading them together, would stall the CPU.
inline Record make_record(const Warp& warp, int lane, Access access, u32 site) {
  return bit_cast<Record>(warp.launch->now | u64((warp.first + lane) | access << 10 | site << 14) << 32);
}

// Lanes have met. A shuffle or a vote waits for their reads, but only __syncwarp makes their writes visible.
void order_lanes(Warp&, Mask, bool orders_writes);
void order_block(Launch&);

// Named barriers and mbarriers: those that arrive add what they know to a clock, and those that wait learn it.
void contribute(Warp&, Mask, Clock&);
void learn(Warp&, Mask, const SharedClock&);

// A fence and then an atomic hand accesses over to the threads that see that atomic's result, or a later one's.
void fence(Warp&, Mask, bool whole_grid);
void release(Warp&, Mask);
void acquire(Warp&, Mask, u32 written_at);
