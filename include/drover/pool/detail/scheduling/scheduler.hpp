#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include <drover/pool/detail/scheduling/memory_ledger.hpp>

namespace drover::detail {

/// Decides which task runs on which worker and GPU, and which workers start and leave. It is a
/// pure state machine: events go in, `plan` gives actions, and it touches no process or clock.
///
/// Tasks go in order of id. One that must wait for memory reserves a place, which later tasks may
/// not enter, so none starves.
class scheduler {
 public:
  using id = std::uint64_t;

  struct demand {
    claim gpu{};
    claim host{};
    std::set<std::size_t> avoid{};  ///< GPUs on which it has failed
    id gang = 0;                    ///< consecutive tasks that share this start together
    std::size_t wasted_starts = 0;  ///< workers that, once set up, left it no room
    bool own_gpu = false;           ///< no two of its gang on one GPU
  };

  struct start_worker {
    id worker;
    std::size_t place;
  };
  struct run_task {
    id worker;
    id task;
  };
  struct retire_worker {
    id worker;
  };
  /// It declares more than could ever be booked, or its gang does.
  struct refuse_task {
    id task;
    bool for_gpu;
    bool for_gang = false;
  };
  using action = std::variant<start_worker, run_task, retire_worker, refuse_task>;

  /// Without GPUs, `gpus` has one place and books nothing.
  scheduler(std::size_t workers, memory_ledger gpus, memory_ledger host)
      : limit_(workers), gpus_(std::move(gpus)), host_(std::move(host)) {}

  [[nodiscard]] memory_ledger& gpus() noexcept { return gpus_; }
  [[nodiscard]] memory_ledger& host() noexcept { return host_; }
  [[nodiscard]] const std::map<id, demand>& waiting() const noexcept { return waiting_; }
  /// The tasks that, in the last plan, lacked only memory.
  [[nodiscard]] const std::vector<id>& held_back() const noexcept { return held_back_; }
  /// The task for which a worker last booked.
  [[nodiscard]] id booked_task(id worker) const { return workers_.at(worker).task; }
  /// Whether some worker will have news, without anything being asked of it.
  [[nodiscard]] bool active() const {
    return std::ranges::any_of(workers_, [](const auto& w) { return w.second.now != phase::idle; });
  }

  /// Lets one worker start while another leaves. Its task still waits for that one's slot.
  void overlap_starts() noexcept { overlap_ = true; }

  /// Adds a task, or puts one back.
  void add(id task, demand wants) {
    if (wants.gpu.declared > 0 || wants.host.declared > 0) unchecked_.push_back(task);
    waiting_.insert_or_assign(waiting_.end(), task, std::move(wants));
  }
  bool withdraw(id task) { return waiting_.erase(task) > 0; }

  void worker_idle(id worker) { workers_.at(worker).now = phase::idle; }
  void worker_leaving(id worker) { workers_.at(worker).now = phase::leaving; }
  /// Only now are its slot and its memory free.
  void worker_reaped(id worker) {
    workers_.erase(worker);
    gpus_.release(worker);
    host_.release(worker);
  }

  /// What to do now. The scheduler assumes that it is done.
  std::vector<action> plan(bool may_start_workers = true) {
    round r{.may_start = may_start_workers};
    held_back_.clear();
    for (const id task : std::exchange(unchecked_, {})) refuse_if_hopeless(task, r);
    for (auto next = waiting_.begin();
         next != waiting_.end() && r.reserved.size() < gpus_.places();) {
      std::vector<id> group{next->first};
      const id gang = next->second.gang;
      for (++next; gang != 0 && next != waiting_.end() && next->second.gang == gang; ++next) {
        group.push_back(next->first);
      }
      if (!seat_group(group, r) && (gang != 0 || ++r.passed_over > look_ahead)) break;
    }
    return std::move(r.actions);
  }

 private:
  static constexpr std::size_t look_ahead = 32;

  enum class phase : std::uint8_t { starting, idle, busy, leaving };

  struct worker_state {
    std::size_t place = 0;
    phase now = phase::starting;
    bool used = false;
    id task = 0;
    id gang = 0;  // that task's
  };

  /// What one call of `plan` has decided so far.
  struct round {
    bool may_start = true;
    std::vector<action> actions{};
    memory_ledger::holders promised{};
    std::set<std::size_t> reserved{};
    std::size_t passed_over = 0;
  };

  [[nodiscard]] std::size_t count(phase wanted) const {
    return static_cast<std::size_t>(
        std::ranges::count_if(workers_, [&](const auto& w) { return w.second.now == wanted; }));
  }

  bool refuse_if_hopeless(id task, round& r) {
    const auto found = waiting_.find(task);
    if (found == waiting_.end()) return false;
    const demand& wants = found->second;
    const bool futile = wants.wasted_starts > limit_;
    const bool for_gpu = futile ? host_.could_fit(wants.host, 0) : gpus_.hopeless(wants.gpu);
    if (!futile && !for_gpu && !host_.hopeless(wants.host)) return false;
    waiting_.erase(found);
    r.actions.emplace_back(refuse_task{.task = task, .for_gpu = for_gpu});
    return true;
  }

  /// Finds a worker for each task, and runs them once all those workers are ready. Returns false
  /// if a task got none.
  bool seat_group(const std::vector<id>& group, round& r) {
    std::vector<id> seats;
    std::set<std::size_t> taken = places_of_running_ranks(waiting_.at(group.front()));
    for (const id task : group) {
      if (waiting_.at(task).gang == 0 && refuse_if_hopeless(task, r)) return true;
      demand& wants = waiting_.at(task);
      wants.host.together = group.size();
      wants.gpu.together = wants.own_gpu ? 1 : (group.size() + gpus_.places() - 1) / gpus_.places();
      const std::vector<std::size_t> places = open_places(wants, taken, r);
      const std::optional<id> seat = find_seat(wants, places, r);
      if (!seat) {
        make_room(task, wants, places, r);
        if (wants.gang != 0 && r.may_start && group.front() == waiting_.begin()->first && !active())
          return give_up_gang(group, seats, r);
        return false;
      }
      worker_state& chosen = workers_.at(*seat);
      chosen.task = task;
      chosen.gang = wants.gang;
      gpus_.book(*seat, chosen.place, wants.gpu);
      host_.book(*seat, 0, wants.host);
      r.promised.insert(*seat);
      seats.push_back(*seat);
      if (wants.own_gpu) taken.insert(chosen.place);
    }
    const auto starting = [&](id w) { return workers_.at(w).now != phase::idle; };
    if (std::ranges::any_of(seats, starting)) return true;
    if (overlap_ && count(phase::busy) + count(phase::leaving) + seats.size() > limit_) return true;
    for (const id seat : seats) {
      worker_state& chosen = workers_.at(seat);
      chosen.now = phase::busy;
      chosen.used = true;
      gpus_.start(seat);
      host_.start(seat);
      waiting_.erase(chosen.task);
      r.actions.emplace_back(run_task{.worker = seat, .task = chosen.task});
    }
    return true;
  }

  /// A rank whose worker died before it began waits again, while the rest of its gang runs.
  [[nodiscard]] std::set<std::size_t> places_of_running_ranks(const demand& wants) const {
    if (!wants.own_gpu) return {};
    std::set<std::size_t> places;
    for (const auto& [worker, w] : workers_) {
      if (w.now == phase::busy && w.gang == wants.gang) places.insert(w.place);
    }
    return places;
  }

  /// A gang that is stuck while nothing runs gets one more try with new workers, and is refused.
  bool give_up_gang(const std::vector<id>& group, const std::vector<id>& seats, round& r) {
    const auto untried = [&](const auto& w) {
      return w.second.used || std::ranges::count(seats, w.first) == 0;
    };
    if (last_stuck_gang_ != group.front() && std::ranges::any_of(workers_, untried)) {
      last_stuck_gang_ = group.front();
      for (const auto& [worker, w] : workers_) retire(worker, r);
      return false;
    }
    const bool for_gpu = host_.fits(waiting_.at(group.back()).host, 0, {});
    for (const id task : group) {
      waiting_.erase(task);
      r.actions.emplace_back(refuse_task{.task = task, .for_gpu = for_gpu, .for_gang = true});
    }
    r.promised.clear();
    r.reserved.clear();
    r.passed_over = 0;
    return true;
  }

  /// Where a task may go. It returns to a GPU on which it failed only if it fits on no other.
  [[nodiscard]] std::vector<std::size_t> open_places(const demand& wants,
                                                     const std::set<std::size_t>& taken,
                                                     const round& r) const {
    std::vector<std::size_t> places;
    for (std::size_t p = 0; p < gpus_.places(); ++p) {
      if (gpus_.could_fit(wants.gpu, p) && !taken.contains(p)) places.push_back(p);
    }
    const auto failed_on = [&](std::size_t p) { return wants.avoid.contains(p); };
    if (!std::ranges::all_of(places, failed_on)) std::erase_if(places, failed_on);
    std::erase_if(places, [&](std::size_t p) { return r.reserved.contains(p); });
    return places;
  }

  [[nodiscard]] bool fits(const demand& wants, std::size_t place,
                          const memory_ledger::holders& gone, id worker = 0) const {
    return gpus_.fits(wants.gpu, place, gone, worker) && host_.fits(wants.host, 0, gone, worker);
  }

  /// Whether `worker` could take the task, its own booking being replaced, if `gone` were gone.
  [[nodiscard]] bool suits(id worker, const demand& wants, memory_ledger::holders gone) const {
    const worker_state& w = workers_.at(worker);
    if (w.used && (wants.gpu.alone || wants.host.alone)) return false;  // it may have leftovers
    gone.insert(worker);
    return fits(wants, w.place, gone, worker);
  }

  std::optional<id> find_seat(const demand& wants, std::vector<std::size_t> places, round& r) {
    for (const phase wanted : {phase::idle, phase::starting}) {
      for (const auto& [worker, w] : workers_) {
        if (w.now == wanted && !r.promised.contains(worker) &&
            std::ranges::count(places, w.place) > 0 && suits(worker, wants, {})) {
          return worker;
        }
      }
    }
    const std::size_t extra = overlap_ && count(phase::leaving) > 0 ? 1 : 0;
    if (!r.may_start || workers_.size() >= limit_ + extra) return std::nullopt;
    std::erase_if(places, [&](std::size_t p) { return !fits(wants, p, {}); });
    if (places.empty()) return std::nullopt;
    const std::size_t place = *std::ranges::min_element(places, {}, [&](std::size_t p) {
      return std::pair(gpus_.population(p), memory_ledger::boundless - gpus_.free(p, {}));
    });
    workers_[++last_worker_] = {.place = place};
    r.actions.emplace_back(start_worker{.worker = last_worker_, .place = place});
    return last_worker_;
  }

  /// Reserves a place for a task that cannot start, and retires idle workers if that is enough.
  void make_room(id task, const demand& wants, const std::vector<std::size_t>& places, round& r) {
    memory_ledger::holders leaving;
    std::vector<id> spare;
    for (const auto& [worker, w] : workers_) {
      if (w.now == phase::leaving) leaving.insert(worker);
      if (w.now == phase::idle && !r.promised.contains(worker)) spare.push_back(worker);
    }
    if (spare.empty() && workers_.size() - leaving.size() >= limit_) {
      r.passed_over = look_ahead;  // every worker is taken, so no later task can start either
      return;
    }
    memory_ledger::holders dispensable = leaving;
    dispensable.insert(spare.begin(), spare.end());
    const bool host_suffices = host_.fits(wants.host, 0, dispensable);
    if (!host_suffices) r.passed_over = look_ahead;  // all places share the host
    if (places.empty() || !host_.could_fit(wants.host, 0)) {
      held_back_.push_back(task);
      return vacate_for(waiting_.at(task), spare, r);
    }

    const std::size_t target = *std::ranges::max_element(places, {}, [&](std::size_t p) {
      return std::pair(gpus_.fits(wants.gpu, p, dispensable), gpus_.free(p, dispensable));
    });
    r.reserved.insert(target);
    if (!fits(wants, target, dispensable)) return held_back_.push_back(task);

    // Those on the target go first, and the least worth keeping first among them.
    std::ranges::sort(spare, {}, [&](id w) {
      return std::tuple(gpus_.fits(wants.gpu, target, leaving) == (workers_.at(w).place == target),
                        gpus_.held(w), memory_ledger::boundless - host_.held(w));
    });
    for (const id worker : spare) {
      const bool as_new = workers_.size() - leaving.size() < limit_ && fits(wants, target, leaving);
      const bool reusing = std::ranges::any_of(spare, [&](id w) {
        return !leaving.contains(w) && workers_.at(w).place == target && suits(w, wants, leaving);
      });
      if (as_new || reusing) return;
      leaving.insert(worker);
      retire(worker, r);
    }
  }

  /// If other programs seem to have taken what a task declares, only an empty place can tell.
  void vacate_for(demand& wants, const std::vector<id>& spare, round& r) {
    const bool host = !host_.could_fit(wants.host, 0);
    const std::optional<std::size_t> hope = gpus_.last_hope(wants.gpu);
    const bool gpu = hope && !gpus_.could_fit(wants.gpu, *hope) && r.reserved.insert(*hope).second;
    for (const id worker : spare) {
      if (!host && (!gpu || workers_.at(worker).place != *hope)) continue;
      if (!workers_.at(worker).used) ++wants.wasted_starts;
      retire(worker, r);
    }
  }

  void retire(id worker, round& r) {
    worker_leaving(worker);
    r.actions.emplace_back(retire_worker{worker});
  }

  std::size_t limit_;
  bool overlap_ = false;
  memory_ledger gpus_;
  memory_ledger host_;
  std::map<id, demand> waiting_;
  std::vector<id> unchecked_;
  std::vector<id> held_back_;
  std::map<id, worker_state> workers_;
  id last_worker_ = 0;
  id last_stuck_gang_ = 0;
};

}  // namespace drover::detail
