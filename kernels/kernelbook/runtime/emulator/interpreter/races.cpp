#include "races.h"

#include <algorithm>

namespace {
constexpr u16 PLAIN_WRITES = 1 << WRITE | 1 << VOLATILE_WRITE, ATOMICS = 1 << ATOMIC | 1 << BLOCK_ATOMIC | 1 << TICKET;
// For each kind of access, the kinds that it races with.
constexpr u16 CONFLICTS[] = {
    /* READ */ PLAIN_WRITES | ATOMICS,
    /* GUESS */ 1 << WRITE,
    /* STRONG_READ */ 1 << WRITE,
    /* WRITE */ 1 << READ | 1 << GUESS | 1 << STRONG_READ | PLAIN_WRITES | ATOMICS,
    /* VOLATILE_WRITE */ 1 << READ | PLAIN_WRITES,
    /* ATOMIC */ 1 << READ | 1 << WRITE,
    /* BLOCK_ATOMIC */ 1 << READ | 1 << WRITE,
    /* TICKET */ 1 << READ | 1 << WRITE,
};

// A ticket is an atomic whose result is used, so a shuffle waits for it as for a read.
bool counts_as_write(Record record) { return record.access >= WRITE && record.access != TICKET; }

u64 block_at(const Launch& launch, u32 time) {
  return std::upper_bound(launch.block_starts.begin(), launch.block_starts.end(), time) - launch.block_starts.begin() -
         1;
}

void join(Clock& into, const Clock& other) {
  if (into.empty()) into.resize(other.size());
  for (size_t i = 0; i < other.size(); ++i) into[i] = std::max(into[i], other[i]);
}

[[gnu::noinline]] void add_plane(Page& page, Plane plane) {
  page.planes[plane].reset(new Record[PAGE_BYTES >> page.cell_bits]());
}

// One lane's access to one cell.
struct Visit {
  Warp& warp;
  const int lane;
  const Region& region;
  Page& page;
  const bool shared;
  const Record record;
  u64 address = 0;
  size_t cell = 0;

  Record get(Plane plane) const { return page.planes[plane] ? page.planes[plane][cell] : Record{}; }

  void set(Plane plane, Record value) {
    if (!page.planes[plane]) add_plane(page, plane);
    page.planes[plane][cell] = value;
  }

  void clear(Plane plane) {
    if (page.planes[plane]) page.planes[plane][cell] = {};
  }

  [[gnu::noinline]] bool was_handed_over(Record earlier) const {
    const Launch& launch = *warp.launch;
    const u32 acquired = std::max(launch.acquired, warp.clocks[lane] ? warp.clocks[lane]->back() : 0);
    if (acquired < earlier.time) return false;
    const auto found = launch.publications.find(block_at(launch, earlier.time));
    return found != launch.publications.end() && found->second.time <= acquired &&
           earlier.time < found->second.clock[2 * earlier.thread + counts_as_write(earlier)];
  }

  // Whether an access happens before this one. So does a record of nothing.
  bool follows(Record earlier) const {
    const Launch& launch = *warp.launch;
    if (earlier.time < launch.block_began) return shared || !earlier.time || was_handed_over(earlier);
    if (earlier.time < launch.last_barrier || earlier.thread == record.thread) return true;
    const bool write = counts_as_write(earlier);
    if (earlier.thread / LANES == record.thread / LANES) {
      if (earlier.time < warp.met[write]) return true;
      if (warp.met_in_part && earlier.time < warp.lanes_met[write][lane][earlier.thread % LANES]) return true;
    }
    return warp.clocks[lane] && earlier.time < (*warp.clocks[lane])[2 * earlier.thread + write];
  }

  bool in_this_warp(Record earlier) const {
    return earlier.time >= warp.launch->block_began && earlier.thread / LANES == record.thread / LANES;
  }

  bool races_with(Record earlier) const {
    return earlier.time && CONFLICTS[record.access] >> earlier.access & 1 && !follows(earlier);
  }

  [[noreturn, gnu::cold]] void report(Record earlier, const char* reason = nullptr) const {
    const Launch& launch = *warp.launch;
    auto verb = [](Record of, bool past) {
      if (of.access <= STRONG_READ) return past ? "read" : "reads";
      if (of.access <= VOLATILE_WRITE) return past ? "wrote" : "writes";
      return past ? "atomically updated" : "atomically updates";
    };
    std::string other = format("thread %d", earlier.thread);
    if (earlier.time < launch.block_began) {
      other += format(" of block %lu", block_at(launch, earlier.time));
      reason = reason ? reason : "and nothing orders the two blocks";
    } else {
      reason = in_this_warp(earlier) ? "with no __syncwarp() or __syncthreads() between them"
                                     : "with no __syncthreads() between them";
    }
    std::string byte = format("byte %lu of %s", address - region.address, region.name.c_str());
    for (size_t i = launch.arrays.size(); i--;)
      if (launch.arrays[i].holds(address, 1))
        byte = format("byte %ld of {array %zu}", address - launch.arrays[i].first, i);
    warp.fault(lane, "race", "%s-memory race: %s %s%s, which %s %s%s, %s", shared ? "shared" : "global",
               verb(record, false), byte.c_str(), launch.program.sites[record.site].c_str(), other.c_str(),
               verb(earlier, true), launch.program.sites[earlier.site].c_str(), reason);
  }

  void forbid(Plane plane) const {
    if (races_with(get(plane))) report(get(plane));
  }

  // Keeps this access as the latest, and beside it one that it does not follow.
  void remember(Plane older, Plane latest) {
    if (!follows(get(latest)) && follows(get(older))) set(older, get(latest));
    set(latest, record);
  }

  void read() {
    if (races_with(get(CHANGE))) {
      // Another thread's write does not matter to one that is sure of a write of the same value.
      const Record repeat = get(REPEAT);
      if (!repeat.time || !(follows(repeat) || (repeat.several && in_this_warp(repeat)))) report(get(CHANGE));
    }
    if (page.planes[LATEST_ATOMIC]) {
      forbid(LATEST_ATOMIC), forbid(OLDER_ATOMIC);
      if (record.access == STRONG_READ && get(LATEST_ATOMIC).time) {  // it has seen those atomics take effect
        page.planes[LATEST_ATOMIC][cell].access = OBSERVED;
        clear(OLDER_ATOMIC);
      }
    }
    if (region.tracks_reads) remember(OLDER_READ, LATEST_READ);
  }

  void change() {
    for (Plane plane : {CHANGE, REPEAT, OLDER_ATOMIC, LATEST_ATOMIC, OLDER_READ, LATEST_READ}) {
      if (!page.planes[plane]) continue;
      forbid(plane);
      if (record.access == WRITE || plane == REPEAT) clear(plane);  // what races with it now races with this too
    }
    set(CHANGE, record);
  }

  // Writing the value that is there harms nobody, until another thread changes it.
  void repeat() {
    forbid(LATEST_ATOMIC), forbid(OLDER_ATOMIC);
    const Record last = get(REPEAT);
    Record repeated = record;
    repeated.several = in_this_warp(last) && (last.several || last.thread != record.thread);
    // A changing write must follow both of two unordered repeats, so the earlier is kept, among the reads.
    if (!follows(last) && follows(get(OLDER_READ))) set(OLDER_READ, last);
    set(REPEAT, repeated);
  }

  void update() {
    forbid(CHANGE), forbid(REPEAT), forbid(OLDER_READ), forbid(LATEST_READ);
    const Record last = get(LATEST_ATOMIC);
    if ((record.access == BLOCK_ATOMIC || last.access == BLOCK_ATOMIC) && last.time < warp.launch->block_began &&
        !follows(last))
      report(last, "and an atomic of block scope is not atomic between blocks");
    if (record.access == TICKET) clear(OLDER_ATOMIC), set(LATEST_ATOMIC, record);  // it has seen the others take effect
    else remember(OLDER_ATOMIC, LATEST_ATOMIC);
  }
};

void split_cells(Page& page, int cell_bits) {
  for (auto& plane : page.planes) {
    if (!plane) continue;
    Record* finer = new Record[PAGE_BYTES >> cell_bits];
    for (size_t i = 0; i < PAGE_BYTES >> cell_bits; ++i) finer[i] = plane[i >> (page.cell_bits - cell_bits)];
    plane.reset(finer);
  }
  page.cell_bits = cell_bits;
}

bool differ(const u8* a, const u8* b, u32 size) {
  return size <= 8 ? read_word(a, size) != read_word(b, size) : memcmp(a, b, 16);
}
}  // namespace

u32 observe(Warp& warp, int lane, u32 site, const Place& place, u64 address, u32 size, Access access,
            const u8* incoming) {
  Region& region = *place.region;
  if (!incoming) {
    region.was_read = true;
    if (!region.tracks_reads && !region.was_written) return 0;
  } else if (!region.was_written) {
    if (region.was_read && !region.tracks_reads) throw Restart{&region};
    region.was_written = region.tracks_reads = true;
  }
  Page& page = page_at(region, address);
  if (size < 1u << page.cell_bits) split_cells(page, __builtin_ctz(size));
  Visit visit{warp, lane, region, page, bool(place.states), make_record(warp, lane, access, site)};
  u32 written_at = 0;
  for (u32 done = 0, width = 1 << page.cell_bits; done < size; done += width) {
    visit.address = address + done;
    visit.cell = visit.address % PAGE_BYTES >> page.cell_bits;
    if (access != READ && access != WRITE) {
      const Record change = visit.get(CHANGE);
      written_at =
          std::max({written_at, visit.get(LATEST_ATOMIC).time, change.access == VOLATILE_WRITE ? change.time : 0});
    }
    if (!incoming) visit.read();
    else if (access >= ATOMIC) visit.update();
    else if (differ(place.data + done, incoming + done, width) || (place.states && place.states[done] == UNSET))
      visit.change();
    else visit.repeat();
  }
  return written_at;
}

// What `observe` does for each lane, with the usual case decided at once: that earlier accesses are the thread's
// own, or from before the last barrier, or certainly unordered reads.
void observe_reads(Warp& warp, Mask lanes, u32 site, Region& region, const Row& addresses, u32 size) {
  region.was_read = true;
  if (!region.tracks_reads && !region.was_written) return;
  const Launch& launch = *warp.launch;
  const bool shared = !region.states.empty();
  const u32 began = shared ? 0 : launch.block_began, barrier = launch.last_barrier;
  const bool only_barriers =
      warp.met[0] < barrier && !warp.met_in_part && !warp.has_clocks && launch.publications.empty();
  FOR_LANES(lane, lanes) {
    const Record own = make_record(warp, lane, READ, site);
    auto is_over = [=](Record e) {
      return !e.time || (e.time >= began && (e.time < barrier || e.thread == own.thread));
    };
    const u64 address = addresses[lane];
    Page& page = page_at(region, address);
    Record *changes = page.planes[CHANGE].get(), *older = page.planes[OLDER_READ].get(),
           *latest = page.planes[LATEST_READ].get();
    size_t cell = address % PAGE_BYTES >> page.cell_bits;
    const size_t end = cell + (size >> page.cell_bits);
    const bool simple = latest && !page.planes[LATEST_ATOMIC] && cell < end;
    for (; simple && cell < end && (!changes || is_over(changes[cell])); ++cell) {
      if (!is_over(latest[cell])) {
        if (!only_barriers || !older) break;
        if (is_over(older[cell])) older[cell] = latest[cell];
      }
      latest[cell] = own;
    }
    const size_t offset = address - region.address;
    if (!simple || cell < end)
      observe(warp, lane, site, {region.data + offset, shared ? &region.states[offset] : nullptr, &region}, address,
              size, READ, nullptr);
  }
}

void order_lanes(Warp& warp, Mask lanes, bool orders_writes) {
  const u32 now = ++warp.launch->now;
  if (orders_writes && warp.has_clocks) {
    SharedClock joint;
    FOR_LANES(lane, lanes) {
      if (joint && warp.clocks[lane] != joint) learn(warp, 1u << lane, joint);
      joint = warp.clocks[lane];
    }
    FOR_LANES(lane, lanes) warp.clocks[lane] = joint;
  }
  if (!(warp.live & ~lanes)) {
    warp.met[0] = warp.met[orders_writes] = now;
    return;
  }
  if (!warp.met_in_part) memset(warp.lanes_met, 0, sizeof warp.lanes_met);
  warp.met_in_part = true;
  for (int write = 0; write <= orders_writes; ++write) {
    u32 joint[LANES] = {};
    FOR_LANES(lane, lanes) {
      for (int other = 0; other < LANES; ++other)
        joint[other] = std::max(joint[other], warp.lanes_met[write][lane][other]);
    }
    FOR_LANES(lane, lanes) joint[lane] = now;
    FOR_LANES(lane, lanes) memcpy(warp.lanes_met[write][lane], joint, sizeof joint);
  }
}

void order_block(Launch& launch) {
  launch.last_barrier = ++launch.now;
  for (Warp& warp : launch.warps) {
    warp.met_in_part = false;
    if (!warp.has_clocks) continue;
    warp.has_clocks = false;
    for (SharedClock& clock : warp.clocks) {
      if (clock) launch.acquired = std::max(launch.acquired, clock->back());
      clock.reset();
    }
  }
}

void contribute(Warp& warp, Mask lanes, Clock& clock) {
  Launch& launch = *warp.launch;
  const u32 now = ++launch.now;
  clock.resize(2 * LANES * launch.warps.size() + 1);
  launch.steps += launch.warps.size();
  for (size_t i = 0; i + 1 < clock.size(); ++i) clock[i] = std::max(clock[i], launch.last_barrier);
  u32* own = &clock[2 * warp.first];
  for (int i = 0; i < 2 * LANES; ++i) own[i] = std::max(own[i], warp.met[i % 2]);
  const Clock* joined = nullptr;
  FOR_LANES(lane, lanes) {
    if (warp.clocks[lane] && warp.clocks[lane].get() != joined) join(clock, *(joined = warp.clocks[lane].get()));
    for (int i = 0; i < 2 * LANES && warp.met_in_part; ++i)
      own[i] = std::max(own[i], warp.lanes_met[i % 2][lane][i / 2]);
    own[2 * lane] = own[2 * lane + 1] = now;
  }
}

void learn(Warp& warp, Mask lanes, const SharedClock& news) {
  warp.has_clocks = true;
  SharedClock before, joint = news;  // neighbouring lanes mostly know the same, and then share the result
  FOR_LANES(lane, lanes) {
    SharedClock& own = warp.clocks[lane];
    if (own == news) continue;
    if (own != before) {
      before = own;
      auto merged = std::make_shared<Clock>(*news);
      if (own) join(*merged, *own);
      joint = merged;
      warp.launch->steps += warp.launch->warps.size();
    }
    own = joint;
  }
}

void fence(Warp& warp, Mask lanes, bool whole_grid) {
  for (int scope = 0; scope <= whole_grid; ++scope) contribute(warp, lanes, warp.launch->fenced[scope]);
}

// An access is handed over if some fence has covered it, and the thread that makes the atomic follows it.
void release(Warp& warp, Mask lanes) {
  Launch& launch = *warp.launch;
  if (launch.fenced[0].empty()) return;
  Clock known;
  contribute(warp, lanes, known);
  auto hand_over = [&](Clock& into, const Clock& fenced) {
    into.resize(known.size());
    for (size_t i = 0; i < known.size(); ++i) into[i] = std::max(into[i], std::min(known[i], fenced[i]));
  };
  auto published = launch.published ? std::make_shared<Clock>(*launch.published) : std::make_shared<Clock>();
  hand_over(*published, launch.fenced[0]);
  launch.published = published;
  if (launch.fenced[1].empty()) return;
  hand_over(launch.publications.emplace(launch.block, Publication{launch.now, {}}).first->second.clock,
            launch.fenced[1]);
}

// It learns of every release up to the write that it saw, to whatever address: that can only hide a race.
void acquire(Warp& warp, Mask lanes, u32 written_at) {
  Launch& launch = *warp.launch;
  const bool within_block = launch.published && written_at >= launch.block_began;
  if (!written_at || (!within_block && launch.publications.empty())) return;
  auto news = within_block ? std::make_shared<Clock>(*launch.published)
                           : std::make_shared<Clock>(2 * LANES * launch.warps.size() + 1);
  news->back() = std::max(news->back(), written_at);
  learn(warp, lanes, news);
}
