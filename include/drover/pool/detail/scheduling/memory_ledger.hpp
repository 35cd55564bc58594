#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <drover/os/text.hpp>

namespace drover::detail {

/// What a task asks of one kind of memory.
struct claim {
  std::uintptr_t function = 0;  ///< tasks of one function are expected to be alike
  std::uint64_t declared = 0;
  std::uint64_t floor = 0;  ///< raised each time it runs out
  bool alone = false;
  std::uint64_t together = 1;  ///< how many like it must fit in one place at once
};

struct memory_use {
  std::uint64_t now = 0;
  std::uint64_t peak = 0;
  std::uint64_t tensors = 0;  ///< the part of `now` that an allocator's cap counts
};

/// Books one kind of memory, in bytes, for the workers in some places: the GPUs, or the host.
/// It is told what is measured and measures nothing itself.
class memory_ledger {
 public:
  using holder = std::uint64_t;
  using holders = std::set<holder>;

  /// The size of a place that cannot say how large it is.
  static constexpr std::uint64_t boundless = std::uint64_t{1} << 60U;

  struct settings {
    std::vector<std::uint64_t> totals;
    std::size_t workers = 1;
    /// What a process costs beyond what its task declares.
    std::uint64_t overhead = 0;
    /// If false, an undeclared task books nothing until its function has run out of memory.
    bool learn_always = true;
  };

  explicit memory_ledger(const settings& s)
      : workers_(s.workers), overhead_(s.overhead), learn_always_(s.learn_always) {
    for (const std::uint64_t total : s.totals)
      places_.push_back({.total = total != 0 ? total : boundless});
  }

  [[nodiscard]] std::size_t places() const noexcept { return places_.size(); }
  [[nodiscard]] bool usable(std::size_t place) const { return places_[place].usable; }
  void set_usable(std::size_t place, bool usable) { places_[place].usable = usable; }
  /// The place holds one worker at most.
  void set_exclusive(std::size_t place) { places_[place].exclusive = true; }
  void set_overhead(std::uint64_t bytes) noexcept { overhead_ = bytes; }
  [[nodiscard]] std::uint64_t overhead() const noexcept { return overhead_; }
  [[nodiscard]] bool tracks(const claim& c) const { return c.declared > 0 || learns(c.function); }

  // Measurements.

  void observe(holder who, memory_use use) {
    entry& e = entries_.at(who);
    e.now = use.now;
    e.tensors = use.tensors;
    if (e.running) e.peak = std::max({e.peak.value_or(0), use.peak, use.now});
  }

  /// The size of the allocation on which its task ran out, or zero.
  void note_refused(holder who, std::uint64_t bytes) { entries_.at(who).refused = bytes; }

  /// Whatever our workers do not account for belongs to other programs. A worker whose use is
  /// unknown may use anything up to its booking, so within that the last figure stands.
  void observe_place(std::size_t place, std::uint64_t used) {
    std::uint64_t unknown = 0;
    for (const auto& [who, e] : entries_) {
      if (e.place != place) continue;
      used -= std::min(used, e.now.value_or(0));
      if (!e.now) unknown += e.booked;
    }
    places_[place].foreign =
        std::clamp(places_[place].foreign, used - std::min(used, unknown), used);
    if (population(place) == 0) places_[place].foreign_when_empty = used;
    for (auto& [who, e] : entries_) {
      if (e.place == place) e.best_room = std::max(e.best_room, room(place));
    }
  }

  // Questions.

  /// What `c` would book. Only a declared need can exceed the roomiest place, so a task that
  /// declares nothing always gets to run.
  [[nodiscard]] std::uint64_t need(const claim& c, std::size_t place) const {
    if (!tracks(c)) return 0;
    const std::uint64_t most = largest_room();
    const std::uint64_t expected = c.declared > 0
                                       ? declared_need(c)
                                       : std::min(most / c.together, estimate(c.function, place));
    return std::max(expected, c.alone ? room(place) : std::min(most, c.floor));
  }

  /// The same on a worker that exists. What it kept from earlier tasks comes on top of a declared
  /// need, and is part of a learned one.
  [[nodiscard]] std::uint64_t need(const claim& c, std::size_t place, holder who) const {
    const auto known = entries_.find(who);
    const std::uint64_t kept = known != entries_.end() && c.declared > 0 ? known->second.kept : 0;
    return std::max(need(c, place), kept > 0 ? c.declared + kept : 0);
  }

  /// Whether `c` fits now, or would if the workers in `gone` were; on `who`, or on a new worker.
  [[nodiscard]] bool fits(const claim& c, std::size_t place, const holders& gone,
                          holder who = 0) const {
    for (const auto& [other, e] : entries_) {
      const bool apart = places_[place].exclusive || e.wanted.alone || c.alone;
      if (e.place == place && apart && !gone.contains(other)) return false;
    }
    return could_fit(c, place) && need(c, place, who) <= free(place, gone);
  }

  /// Whether `c` would fit if all our workers left.
  [[nodiscard]] bool could_fit(const claim& c, std::size_t place) const {
    return usable(place) && need(c, place) <= room(place) &&
           (!c.alone || room(place) >= nearly(largest_room()));
  }

  /// A place that might hold what `c` declares. The share of other programs is only an estimate
  /// while our workers are there, so it counts only as far as it was also seen without them.
  [[nodiscard]] std::optional<std::size_t> last_hope(const claim& c) const {
    for (std::size_t place = 0; place < places(); ++place) {
      const place_state& p = places_[place];
      if (p.usable && declared_need(c) <= room(p, std::min(p.foreign, p.foreign_when_empty)))
        return place;
    }
    return std::nullopt;
  }

  [[nodiscard]] bool hopeless(const claim& c) const { return c.declared > 0 && !last_hope(c); }

  [[nodiscard]] std::uint64_t free(std::size_t place, const holders& gone) const {
    std::uint64_t left = room(place);
    for (const auto& [who, e] : entries_) {
      if (e.place == place && !gone.contains(who)) left -= std::min(left, held(e));
    }
    return left;
  }

  [[nodiscard]] std::size_t population(std::size_t place) const {
    return static_cast<std::size_t>(
        std::ranges::count_if(entries_, [&](const auto& e) { return e.second.place == place; }));
  }

  [[nodiscard]] std::uint64_t held(holder who) const { return held(entries_.at(who)); }
  [[nodiscard]] std::uint64_t peak(holder who) const { return entries_.at(who).peak.value_or(0); }

  [[nodiscard]] std::uint64_t refused(holder who) const { return entries_.at(who).refused; }

  /// Whether what `who` asked for at once is more than any place has.
  [[nodiscard]] bool asked_too_much(holder who) const {
    return std::ranges::all_of(places_,
                               [&](const place_state& p) { return p.total < refused(who); });
  }

  /// The limit for the task's allocator; zero, for none, unless its need was declared.
  [[nodiscard]] std::uint64_t cap(holder who) const {
    const entry& e = entries_.at(who);
    if (e.wanted.declared == 0 || e.wanted.alone) return 0;
    return std::max(e.wanted.declared + e.kept_tensors, e.booked - std::min(e.booked, overhead_));
  }

  [[nodiscard]] std::uint64_t declared_need(const claim& c) const {
    return std::min(c.declared, 2 * boundless) + std::max(overhead_, set_up_cost_);
  }

  /// The figures of the roomiest place, for an error message.
  [[nodiscard]] std::string describe_best() const {
    const auto& p = *std::ranges::max_element(places_, {}, [](const place_state& each) {
      return each.usable ? room(each, each.foreign) : 0;
    });
    if (p.total == boundless) return "the size is unknown";
    return concat(human_bytes(room(p, p.foreign)), " can be booked (", human_bytes(p.total),
                  " in all, ", human_bytes(p.foreign), " held by other programs, ",
                  human_bytes(headroom(p)), " of headroom)");
  }

  // Changes.

  /// Replaces what `who` had booked.
  void book(holder who, std::size_t place, const claim& c) {
    const std::uint64_t bytes = need(c, place, who);
    entry& e = entries_[who];
    e = {.place = place,
         .wanted = c,
         .booked = bytes,
         .now = e.now,
         .tensors = e.tensors,
         .kept = e.kept,
         .kept_tensors = e.kept_tensors,
         .best_room = room(place)};
    const std::size_t crowd = population(place);
    for (auto& [other, each] : entries_) {
      if (each.place == place) each.crowd = std::max(each.crowd, crowd);
    }
  }

  void start(holder who) { entries_.at(who).running = true; }

  /// The booking stays until `release`, or until the worker books for another task.
  void finish(holder who, bool succeeded) {
    entry& e = entries_.at(who);
    if (succeeded && e.peak && e.wanted.declared == 0 && learns(e.wanted.function)) {
      auto& peaks = history_[e.wanted.function];
      peaks.push_back(*e.peak);
      if (peaks.size() > remembered_peaks) peaks.pop_front();
    }
    e.booked = held(e);
    e.kept = e.now.value_or(0);
    e.kept_tensors = e.tensors;

    e.running = false;
    e.wanted.alone = false;
  }

  /// A new worker is ready. Every other will need what it uses now, a loaded model say.
  void note_set_up(holder who) {
    set_up_cost_ = std::max(set_up_cost_, entries_.at(who).now.value_or(0));
  }

  void release(holder who) { entries_.erase(who); }

  /// The claim with which to try again after `who` ran out: one that leaves room for half as many
  /// neighbours, and in the end for none, and that holds what it was refused. Empty if it was alone
  /// already, or asked too much.
  std::optional<claim> escalate(holder who, bool straight_to_alone) {
    const entry& e = entries_.at(who);
    claim next = e.wanted;
    if (next.alone || asked_too_much(who)) return std::nullopt;
    history_.try_emplace(next.function);
    // A neighbour that has just grown looks like another program until it has reported, and that is
    // exactly when tasks run out. So this goes by the most room seen during the attempt.
    const place_state& here = places_[e.place];
    const std::uint64_t space =
        std::min(e.best_room, room(here, std::min(here.foreign, here.foreign_when_empty)));
    std::uint64_t sharers = space / std::max<std::uint64_t>(e.booked, 1);
    if (cap(who) == 0 || places_[e.place].total == boundless)
      sharers = std::min<std::uint64_t>(sharers, e.crowd);
    const std::uint64_t step = sharers > 1 ? nearly(space / ((sharers + 1) / 2))
                                           : std::max(space + (space / 2), 2 * e.booked);
    next.floor =
        std::max({step, next.floor + (next.floor / 4), padded(e.peak.value_or(0) + e.refused)});
    next.alone = straight_to_alone || next.floor >= nearly(std::max(space, largest_room()));
    return next;
  }

 private:
  static constexpr std::size_t remembered_peaks = 5;
  /// A place with less than this left is taken to be full, when nothing better is known.
  static constexpr std::uint64_t least_guess = std::uint64_t{1} << 30U;

  struct place_state {
    std::uint64_t total = 0;
    std::uint64_t foreign = 0;
    std::uint64_t foreign_when_empty = 0;
    bool usable = true;
    bool exclusive = false;
  };

  struct entry {
    std::size_t place = 0;
    claim wanted{};
    std::uint64_t booked = 0;
    std::optional<std::uint64_t> now{};
    std::uint64_t tensors = 0;
    std::uint64_t kept = 0;  // what it used when it last came to rest
    std::uint64_t kept_tensors = 0;
    std::uint64_t best_room = 0;
    std::optional<std::uint64_t> peak{};
    std::uint64_t refused = 0;
    std::size_t crowd = 0;  // the most workers in its place since it booked
    bool running = false;
  };

  static std::uint64_t padded(std::uint64_t bytes) { return bytes + (bytes / 20); }
  static std::uint64_t nearly(std::uint64_t bytes) { return bytes - (bytes / 20); }
  static std::uint64_t headroom(const place_state& p) { return p.total / 50; }
  static std::uint64_t room(const place_state& p, std::uint64_t foreign) {
    return p.total - std::min(p.total, foreign + headroom(p));
  }
  static std::uint64_t held(const entry& e) {
    const std::uint64_t peak = e.running && e.wanted.declared == 0 ? e.peak.value_or(0) : 0;
    return std::max({e.booked, e.now.value_or(0), padded(peak)});
  }
  static std::uint64_t median(std::vector<std::uint64_t> values) {
    std::ranges::sort(values);
    return values.empty() ? 0 : values[values.size() / 2];
  }

  [[nodiscard]] bool learns(std::uintptr_t function) const {
    return learn_always_ || history_.contains(function);
  }
  [[nodiscard]] std::uint64_t room(std::size_t place) const {
    return room(places_[place], places_[place].foreign);
  }
  [[nodiscard]] std::uint64_t largest_room() const {
    std::uint64_t most = 0;
    for (std::size_t p = 0; p < places(); ++p) most = std::max(most, usable(p) ? room(p) : 0);
    return most;
  }

  /// A median, so that one large task does not make all the small ones queue. Until a task of the
  /// function has finished, an equal share lets every worker start.
  [[nodiscard]] std::uint64_t estimate(std::uintptr_t function, std::size_t place) const {
    std::vector<std::uint64_t> running;
    for (const auto& [who, e] : entries_) {
      if (e.running && e.peak && e.wanted.function == function && e.wanted.declared == 0) {
        running.push_back(*e.peak);
      }
    }
    const auto known = history_.find(function);
    if (known != history_.end() && !known->second.empty()) {
      std::vector<std::uint64_t> peaks(known->second.begin(), known->second.end());
      const std::uint64_t typical = median(peaks);
      // A running task may not have reached its peak, so it can only raise the estimate.
      std::ranges::copy_if(running, std::back_inserter(peaks), [&](auto p) { return p > typical; });
      return padded(median(std::move(peaks)));
    }
    std::size_t open = 0;
    for (std::size_t p = 0; p < places(); ++p)
      open += usable(p) && room(p) >= least_guess ? 1U : 0U;
    const std::size_t sharers = (workers_ + open - 1) / std::max<std::size_t>(open, 1);
    const std::uint64_t share = nearly(room(place) / std::max<std::size_t>(sharers, 1));
    return std::max(room(place) < least_guess ? least_guess : share,
                    padded(median(std::move(running))));
  }

  std::size_t workers_;
  std::uint64_t overhead_;
  std::uint64_t set_up_cost_ = 0;  // what a worker uses before its first task
  bool learn_always_;
  std::vector<place_state> places_;
  std::map<holder, entry> entries_;
  std::map<std::uintptr_t, std::deque<std::uint64_t>> history_;
};

}  // namespace drover::detail
