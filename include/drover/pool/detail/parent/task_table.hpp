#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <drover/pool/detail/scheduling/device_health.hpp>
#include <drover/pool/detail/scheduling/scheduler.hpp>
#include <drover/pool/detail/task/task.hpp>
#include <drover/pool/detail/wire/framework.hpp>

namespace drover::detail {

/// The unfinished tasks, and the rules for what follows an attempt: an outcome, or another try.
/// Each task leaves the table exactly once, with its outcome.
class task_table {
 public:
  struct entry {
    std::shared_ptr<task> shared;
    scheduler::demand wants;
    unsigned retries_left = 0;
    std::uint64_t attempts = 0;
    seconds held_back{};
    int handover_trouble = 0;  ///< from workers that died before they began it
    /// Set once it has been told to stop; any failure from then on is put down to that.
    std::optional<failure> stopped{};
    seconds grace{};
  };

  task_table(engine& owner, scheduler& plan, std::size_t gpus)
      : owner_(&owner), plan_(&plan), health_(gpus), has_gpus_(gpus > 0) {}

  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  [[nodiscard]] bool contains(task_id id) const { return entries_.contains(id); }
  [[nodiscard]] entry& at(task_id id) { return entries_.at(id); }

  void add(std::shared_ptr<task> fresh) {
    const task_spec& spec = fresh->spec();
    // No address of code uses its top 16 bits.
    const std::uintptr_t function = reinterpret_cast<std::uintptr_t>(spec.work.entry) |
                                    (std::uintptr_t{spec.size_class} << 48U);
    const std::uint64_t tensors =
        has_gpus_ ? std::min(spec.options.gpu_memory, memory_ledger::boundless) : 0;
    const scheduler::demand wants{
        .gpu = {.function = function,
                .declared = tensors > 0 ? tensors + framework().device_margin : 0},
        .host = {.function = function, .declared = spec.options.host_memory},
        .gang = spec.gang,
        .own_gpu = spec.own_gpu};
    plan_->add(spec.id, wants);
    entries_.emplace(spec.id, entry{.shared = std::move(fresh),
                                    .wants = wants,
                                    .retries_left = spec.options.retries.value_or(0)});
  }

  void begin_attempt(task_id id, pid_t pid, std::size_t place) {
    entry& e = at(id);
    ++e.attempts;
    e.shared->begin_attempt({.pid = pid,
                             .device = has_gpus_ ? "gpu:" + std::to_string(place) : "cpu",
                             .held_back = std::exchange(e.held_back, {})});
  }

  /// Puts back a task that was sent to a worker but never began. That costs it nothing.
  void recall(task_id id, bool attempt_begun) {
    entry& e = at(id);
    if (attempt_begun) {
      --e.attempts;
      e.shared->edit_attempts([](std::vector<attempt>& list) { list.pop_back(); });
    }
    if (e.stopped) return complete(id, pending_failure{stopped_record(*e.stopped)});
    plan_->add(id, e.wants);
  }

  void succeed(task_id id, std::size_t place, parcel result) {
    at(id).shared->end_attempt(std::nullopt);
    if (has_gpus_) health_.succeeded(place);
    for (const std::size_t failed_on : at(id).wants.avoid) {
      if (health_.set_aside(failed_on) && announced_.insert(failed_on).second) {
        notice("GPU ", failed_on, " keeps failing tasks that succeed elsewhere, and is set aside");
      }
    }
    complete(id, std::move(result));
  }

  /// `worker` must still have its booking. `host_killed` means that the kernel's OOM killer struck.
  void fail(task_id id, worker_id worker, std::size_t place, pending_failure failed, fault cause,
            bool host_killed) {
    entry& e = at(id);
    failure_record& record = failed.record;
    if (e.stopped) {
      record.kind = *e.stopped;
      record.summary = stopped_record(*e.stopped).summary;
    }
    e.shared->end_attempt(record.kind);
    // The rest of a gang has moved on, so a rank cannot start again.
    const bool may_repeat = !e.stopped && e.wants.gang == 0;
    if (may_repeat && deserves_another_try(e, worker, place, record, cause, host_killed)) {
      return plan_->add(id, e.wants);
    }
    complete(id, std::move(failed));
  }

  /// Whether a task should go round again. If so, its demand has been changed to suit.
  bool deserves_another_try(entry& e, worker_id worker, std::size_t place, failure_record& record,
                            fault cause, bool host_killed) {
    if (host_killed) return enlarge(e.wants.host, plan_->host(), worker, false, record, "RAM");
    if (has_gpus_ && (cause == fault::device_memory || cause == fault::probable_device_memory)) {
      return enlarge(e.wants.gpu, plan_->gpus(), worker, cause == fault::probable_device_memory,
                     record, "GPU memory");
    }
    if (has_gpus_ && cause == fault::device && blame_device(place, e.wants.avoid)) return true;
    if (e.retries_left == 0) return false;
    --e.retries_left;
    return true;
  }

  void refuse(const scheduler::refuse_task& order) {
    const entry& e = at(order.task);
    const memory_ledger& books = order.for_gpu ? plan_->gpus() : plan_->host();
    const std::uint64_t need = books.declared_need(order.for_gpu ? e.wants.gpu : e.wants.host);
    complete(order.task,
             pending_failure{
                 {.kind = failure::out_of_memory,
                  .summary = order.for_gang ? "cannot fit beside the other ranks of its gang"
                                            : "cannot fit even alone",
                  .message = concat("it needs ", human_bytes(need),
                                    order.for_gpu ? " of GPU memory, context included" : " of RAM",
                                    ", and ", books.describe_best(),
                                    ". Use a smaller model or batch, or free that memory.")}});
  }

  void fail_waiting(const pending_failure& failed) {
    while (!plan_->waiting().empty()) complete(plan_->waiting().begin()->first, failed);
  }

  void fail_all(const pending_failure& failed) {
    while (!empty()) complete(entries_.begin()->first, failed);
  }

  void complete(task_id id, task_outcome result) {
    plan_->withdraw(id);
    entries_.extract(id).mapped().shared->complete(*owner_, std::move(result));
  }

 private:
  static bool enlarge(claim& wanted, memory_ledger& books, worker_id worker, bool straight_to_alone,
                      failure_record& record, const char* what) {
    if (const auto larger = books.escalate(worker, straight_to_alone)) {
      wanted = *larger;
      return true;
    }
    const std::uint64_t refused = books.refused(worker);
    record.summary = concat("ran out of ", what, books.asked_too_much(worker) ? "" : " even alone");
    record.message =
        concat("it was seen to use ", human_bytes(books.peak(worker)), " before it asked for ",
               refused > 0 ? human_bytes(refused) + " " : "", "more, and ", books.describe_best(),
               ". Use a smaller model or batch. ", record.message);
    return false;
  }

  bool blame_device(std::size_t place, std::set<std::size_t>& tried) {
    const bool retry = health_.failed(place, tried);
    for (std::size_t p = 0; p < plan_->gpus().places(); ++p) {
      plan_->gpus().set_usable(p, !health_.set_aside(p));
    }
    return retry;
  }

  engine* owner_;
  scheduler* plan_;
  device_health health_;
  std::set<std::size_t> announced_;
  bool has_gpus_;
  std::unordered_map<task_id, entry> entries_;
};

}  // namespace drover::detail
