#pragma once

#include <sys/types.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <drover/os/limits.hpp>
#include <drover/pool/detail/scheduling/memory_ledger.hpp>
#include <drover/pool/detail/scheduling/placement.hpp>
#include <drover/pool/detail/wire/status_page.hpp>

namespace drover::detail {

/// Measures memory, of the GPUs and of the host, and tells the ledgers.
class memory_watch {
 public:
  struct subject {
    memory_ledger::holder worker = 0;
    pid_t pid = 0;
    std::size_t place = 0;
    const status_page* page = nullptr;
  };

  explicit memory_watch(const placement& devices) : devices_(&devices) {}

  [[nodiscard]] memory_ledger make_gpu_ledger(std::size_t workers) const {
    if (devices_->gpus.empty())
      return memory_ledger({.totals = {0}, .workers = workers, .learn_always = false});
    std::vector<std::uint64_t> totals;
    totals.reserve(devices_->gpus.size());
    for (const gpu& each : devices_->gpus) totals.push_back(each.total_bytes);
    memory_ledger books({.totals = totals, .workers = workers, .overhead = usual_context_cost});
    for (std::size_t place = 0; place != totals.size(); ++place) {
      if (devices_->exclusive[place]) books.set_exclusive(place);
    }
    return books;
  }

  [[nodiscard]] memory_ledger make_host_ledger(std::size_t workers) const {
    return memory_ledger(
        {.totals = {gauge_.read().total}, .workers = workers, .learn_always = false});
  }

  /// NVML knows a process's whole use, but in a container it may not know our pids. The worker
  /// knows its allocator's use and true peak, but not what its context costs.
  void measure_gpus(memory_ledger& books, std::span<const subject> workers) {
    for (std::size_t place = 0; place < devices_->gpus.size(); ++place) {
      const auto [memory, processes] = devices_->gauges[place]();
      for (const subject& w : workers) {
        if (w.place != place) continue;
        const status_page& page = *w.page;
        const bool reports = page->reports_device_memory;
        const memory_use own{.now = page->device_memory_now, .peak = page->device_memory_peak};
        if (const auto listed = processes.find(w.pid); listed != processes.end()) {
          if (reports && own.now > 0) learn_context_cost(books, w.worker, listed->second, own.now);
          // While a worker grows its report lags, which can inflate the cost of a context.
          const std::uint64_t freed = own.peak - std::min(own.peak, own.now);
          const std::uint64_t peak = std::min(own.peak + books.overhead(), listed->second + freed);
          books.observe(w.worker, {.now = listed->second, .peak = peak, .tensors = own.now});
        } else if (reports) {
          const std::uint64_t context = own.peak > 0 ? books.overhead() : 0;
          books.observe(w.worker,
                        {.now = own.now + context, .peak = own.peak + context, .tensors = own.now});
        }
      }
      if (memory) books.observe_place(place, memory->used);
    }
  }

  /// Shared tensors are not a worker's own, so they count as held by others.
  void measure_host(memory_ledger& books, std::span<const subject> workers) const {
    for (const subject& w : workers) {
      const auto own = private_memory::from(read_text(concat("/proc/", w.pid, "/status")));
      books.observe(w.worker, {.now = own.now, .peak = own.peak});
    }
    const memory_status host = gauge_.read();
    books.observe_place(0, host.total - std::min(host.total, host.available));
  }

  [[nodiscard]] std::uint64_t oom_kills() const { return gauge_.oom_kills(); }

  /// Whether the kernel, since its count was `before`, has killed a process for memory that no
  /// earlier call has accounted for.
  bool claim_oom_kill(std::uint64_t before) {
    for (std::uint64_t kill = oom_kills(); kill > before; --kill) {
      if (claimed_oom_kills_.insert(kill).second) return true;
    }
    return false;
  }

 private:
  static constexpr std::uint64_t usual_context_cost = std::uint64_t{512} << 20U;

  /// The two figures are read at different moments, so only a difference seen twice is believed.
  void learn_context_cost(memory_ledger& books, memory_ledger::holder worker, std::uint64_t whole,
                          std::uint64_t allocator) {
    if (whole <= allocator) return;
    const std::uint64_t cost = whole - allocator;
    if (last_costs_.size() > 1024) last_costs_.clear();
    if (std::exchange(last_costs_[worker], cost) == cost && cost <= 4 * usual_context_cost) {
      books.set_overhead(cost);
    }
  }

  const placement* devices_;
  memory_gauge gauge_;
  std::set<std::uint64_t> claimed_oom_kills_;
  std::map<memory_ledger::holder, std::uint64_t> last_costs_;
};

}  // namespace drover::detail
