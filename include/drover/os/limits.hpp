#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <drover/os/affinity.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/text.hpp>

// What the machine and the enclosing cgroups allow. `root` stands in for "/" in tests.
namespace drover::detail {

/// The number after `key` on the line of `table` that starts with it.
inline std::optional<std::uint64_t> table_value(std::string_view table, std::string_view key) {
  for (const std::string_view line : split(table, "\n")) {
    if (!line.starts_with(key)) continue;
    const auto words = split(line, ": \t");
    if (words.size() >= 2 && words[0] == key) return leading_number(words[1]);
  }
  return std::nullopt;
}

/// Appends the folder of the cgroup at `path`, and of each above it, in a hierarchy whose cgroup
/// `top` is mounted at `point`. A container mounts its own, and the path still spells the way to
/// it.
inline void add_ancestry(std::vector<std::string>& folders, const std::string& point,
                         std::string_view top, std::string_view path) {
  if (top != "/" && path.starts_with(top)) path.remove_prefix(top.size());
  if (path == "/") path = "";
  for (;; path = path.substr(0, path.rfind('/'))) {
    folders.push_back(concat(point, path));
    if (!path.starts_with('/')) return;
  }
}

/// The folders of this process's cgroups and their ancestors, innermost first, in the unified
/// hierarchy and in the version 1 hierarchy that holds `controller`.
inline std::vector<std::string> cgroup_folders(std::string_view controller,
                                               const std::string& root = "") {
  const auto lists_controller = [&](std::string_view list) {
    const auto names = split(list, ",");
    return std::ranges::find(names, controller) != names.end();
  };
  const std::string groups = read_text(root + "/proc/self/cgroup");
  const std::string mounts = read_text(root + "/proc/self/mountinfo");
  std::vector<std::string> folders;
  for (const std::string_view group : split(groups, "\n")) {  // id:controllers:path
    const std::size_t first = group.find(':');
    const std::size_t second = group.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const bool unified = second == first + 1;
    if (!unified && !lists_controller(group.substr(first + 1, second - first - 1))) continue;

    for (const std::string_view mount : split(mounts, "\n")) {
      const auto fields = split(mount, " ");  // id parent device top point ... type source options
      if (fields.size() >= 10 && fields[fields.size() - 3] == (unified ? "cgroup2" : "cgroup") &&
          (unified || lists_controller(fields.back()))) {
        add_ancestry(folders, concat(root, fields[4]), fields[3], group.substr(second + 1));
      }
    }
  }
  return folders;
}

/// The tightest CPU quota, in whole CPUs and at least one; empty if there is none.
inline std::optional<std::size_t> cpu_quota(const std::string& root = "") {
  std::optional<std::size_t> least;
  for (const std::string& folder : cgroup_folders("cpu", root)) {
    const std::string text = read_text(folder + "/cpu.max") +
                             read_text(folder + "/cpu.cfs_quota_us") + " " +
                             read_text(folder + "/cpu.cfs_period_us");
    const auto words = split(text, " \n");
    if (words.size() < 2) continue;
    const auto quota = leading_number(words[0]);  // "max" and "-1" are no limit
    const auto period = leading_number(words[1]);
    if (!quota || !period || *period == 0) continue;
    const std::size_t cpus = std::max<std::size_t>(*quota / *period, 1);
    least = std::min(least.value_or(cpus), cpus);
  }
  return least;
}

/// What Slurm granted to this task. A cluster need not enforce it, so it is read from the
/// environment.
struct slurm_grant {
  std::optional<std::uint64_t> cpus;
  std::optional<std::uint64_t> bytes;

  static slurm_grant read() {
    const auto text = [](const char* name) {
      const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): never set here
      return std::string_view(value != nullptr ? value : "");
    };
    const auto positive = [&](const char* name) {
      const auto number = leading_number(text(name));
      return number == 0U ? std::nullopt : number;
    };
    const std::size_t tasks_here = std::max<std::size_t>(split(text("SLURM_GTIDS"), ",").size(), 1);
    slurm_grant grant{.cpus = positive("SLURM_CPUS_PER_TASK"), .bytes = std::nullopt};
    if (const auto node = positive("SLURM_CPUS_ON_NODE"); node && !grant.cpus) {
      grant.cpus = std::max<std::uint64_t>(*node / tasks_here, 1);
    }
    if (const auto node = positive("SLURM_MEM_PER_NODE")) grant.bytes = (*node << 20U) / tasks_here;
    if (const auto each = positive("SLURM_MEM_PER_CPU"); each && grant.cpus) {
      grant.bytes = (*each << 20U) * *grant.cpus;
    }
    return grant;
  }
};

/// How many threads this process can keep busy: the least of its affinity, quota and grant.
inline std::size_t cpu_budget(const std::string& root = "") {
  const std::size_t cpus = std::max<std::size_t>(cpu_mask::of_program().count(), 1);
  return std::min({cpus, cpu_quota(root).value_or(cpus), slurm_grant::read().cpus.value_or(cpus)});
}

/// A process's bytes of RAM, less files and shared memory where the system tells them apart.
struct private_memory {
  std::uint64_t now = 0;
  std::uint64_t peak = 0;

  /// From the text of /proc/PID/status, in which gVisor has only VmRSS.
  static private_memory from(std::string_view status) {
    const auto kib = [&](const char* key) { return table_value(status, key).value_or(0); };
    const std::uint64_t shared = kib("RssFile") + kib("RssShmem");
    const std::uint64_t now = table_value(status, "RssAnon").value_or(kib("VmRSS"));
    return {.now = now * 1024, .peak = (std::max(kib("VmHWM"), now + shared) - shared) * 1024};
  }
};

struct memory_status {
  std::uint64_t total = 0;
  std::uint64_t available = 0;
};

/// Reads how much RAM is left before the machine or a cgroup runs out. Thread-safe.
class memory_gauge {
 public:
  explicit memory_gauge(const std::string& root = "")
      : root_(root), folders_(cgroup_folders("memory", root)) {}

  [[nodiscard]] memory_status read() const {
    constexpr std::uint64_t unknown_kib = UINT64_MAX / 2048;
    const std::string info = read_text(root_ + "/proc/meminfo");
    memory_status status{
        .total = table_value(info, "MemTotal").value_or(unknown_kib) * 1024,
        .available = table_value(info, "MemAvailable").value_or(unknown_kib) * 1024};
    const std::uint64_t machine = status.total;
    status.total = std::min(status.total, granted_);
    status.available = std::min(status.available, granted_);
    for (const std::string& folder : folders_) {
      const auto limit = either(folder, "/memory.max", "/memory.limit_in_bytes");
      if (!limit || *limit >= machine) continue;
      std::uint64_t used = either(folder, "/memory.current", "/memory.usage_in_bytes").value_or(0);
      used -= std::min(used, reclaimable(read_text(folder + "/memory.stat")));
      status.total = std::min(status.total, *limit);
      status.available = std::min(status.available, *limit - std::min(*limit, used));
    }
    return status;
  }

  /// How many processes the kernel has killed for memory, as near to this one as it counts them.
  [[nodiscard]] std::uint64_t oom_kills() const {
    for (const std::string& folder : folders_) {
      const std::string events =
          read_text(folder + "/memory.events") + read_text(folder + "/memory.oom_control");
      if (const auto kills = table_value(events, "oom_kill")) return *kills;
    }
    return table_value(read_text(root_ + "/proc/vmstat"), "oom_kill").value_or(0);
  }

 private:
  static std::optional<std::uint64_t> either(const std::string& folder, const char* v2,
                                             const char* v1) {
    const std::string text = read_text(folder + v2);
    return leading_number(text.empty() ? read_text(folder + v1) : text);
  }

  /// Page cache can be dropped, but the kernel counts shared memory in it, which cannot.
  static std::uint64_t reclaimable(std::string_view stat) {
    const auto value = [&](std::string_view v1, std::string_view v2) {
      return table_value(stat, v1).value_or(table_value(stat, v2).value_or(0));
    };
    const std::uint64_t cache = value("total_cache", "file");
    return cache - std::min(cache, value("total_shmem", "shmem"));
  }

  std::string root_;
  std::vector<std::string> folders_;
  std::uint64_t granted_ = slurm_grant::read().bytes.value_or(UINT64_MAX);
};

}  // namespace drover::detail
