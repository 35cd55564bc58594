// CPU and memory limits, read from fake /proc and cgroup trees.

#include <sched.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <drover/os/limits.hpp>

#include "support/forked.hpp"
#include "support/scratch.hpp"

namespace {

using namespace drover::detail;

constexpr std::uint64_t gib = std::uint64_t{1} << 30U;

/// A machine with 64 GiB, 40 of them available, whose process is in the cgroup /jobs/7.
class machine {
 public:
  enum class version : bool { one, two };

  explicit machine(version v) {
    put("proc/meminfo", "MemTotal:  67108864 kB\nMemFree: 1 kB\nMemAvailable:   41943040 kB\n");
    if (v == version::two) {
      put("proc/self/cgroup", "0::/jobs/7\n");
      put("proc/self/mountinfo",
          "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
          "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    } else {
      put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/jobs/7\n3:memory:/jobs/7\n");
      put("proc/self/mountinfo",
          "31 30 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
          "32 30 0:28 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
          "33 30 0:29 / /cg/memory rw - cgroup cgroup rw,memory\n");
    }
  }

  template <class... Parts>
  void put(const std::string& path, const Parts&... parts) const {
    tree_.write(path, concat(parts...));
  }
  [[nodiscard]] std::string root() const { return tree_.path(); }
  [[nodiscard]] memory_status memory() const { return memory_gauge(root()).read(); }

 private:
  support::scratch tree_;
};

using quota_case = std::pair<const char*, std::optional<std::size_t>>;

}  // namespace

TEST_CASE("a version 2 CPU quota is rounded down, to at least one") {
  const auto [text, cpus] = GENERATE(values<quota_case>({{"max 100000\n", std::nullopt},
                                                         {"50000 100000\n", 1},
                                                         {"765000 100000\n", 7},
                                                         {"100000 0\n", std::nullopt},
                                                         {"", std::nullopt}}));
  const machine m(machine::version::two);
  m.put("cg/jobs/7/cpu.max", text);
  CAPTURE(text);
  CHECK(cpu_quota(m.root()) == cpus);
}

TEST_CASE("a version 1 CPU quota is read, and -1 is none") {
  const auto [text, cpus] = GENERATE(values<quota_case>({{"-1\n", std::nullopt}, {"250000\n", 2}}));
  const machine m(machine::version::one);
  m.put("cg/cpu/jobs/7/cpu.cfs_quota_us", text);
  m.put("cg/cpu/jobs/7/cpu.cfs_period_us", "100000\n");
  m.put("cg/cpuset/other/cpu.max", "100000 100000\n");  // another controller's tree
  CHECK(cpu_quota(m.root()) == cpus);
}

TEST_CASE("the tightest quota among the ancestors applies") {
  const machine m(machine::version::two);
  m.put("cg/jobs/7/cpu.max", "max 100000\n");
  m.put("cg/jobs/cpu.max", "300000 100000\n");
  m.put("cg/cpu.max", "800000 100000\n");
  CHECK(cpu_quota(m.root()) == 3);
}

TEST_CASE("a container's quota is found where its own cgroup is mounted as the top") {
  const machine m(machine::version::one);
  m.put("proc/self/mountinfo", "32 30 0:28 /jobs/7 /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n");
  m.put("cg/cpu/cpu.cfs_quota_us", "400000\n");
  m.put("cg/cpu/cpu.cfs_period_us", "100000\n");
  CHECK(cpu_quota(m.root()) == 4);
}

TEST_CASE("the CPU budget is the lesser of affinity and quota") {
  const machine m(machine::version::two);
  m.put("cg/jobs/7/cpu.max", "50000 100000\n");
  CHECK(cpu_budget(m.root()) == 1);

  m.put("cg/jobs/7/cpu.max", "6400000 100000\n");
  CHECK(support::forked([&] {
          cpu_set_t one{};
          CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &one);
          ::sched_setaffinity(0, sizeof one, &one);
          return std::to_string(cpu_budget(m.root()));
        }) == "1");
}

TEST_CASE("with no cgroup limit, memory is the machine's") {
  const machine m(GENERATE(machine::version::one, machine::version::two));
  m.put("cg/jobs/7/memory.max", "max\n");
  m.put("cg/memory/jobs/7/memory.limit_in_bytes", "9223372036854771712\n");
  CHECK(m.memory().total == 64 * gib);
  CHECK(m.memory().available == 40 * gib);
}

TEST_CASE("page cache counts as available, but shared memory does not") {
  const machine m(GENERATE(machine::version::one, machine::version::two));
  m.put("cg/jobs/7/memory.max", 8 * gib);
  m.put("cg/jobs/7/memory.current", 7 * gib);
  m.put("cg/jobs/7/memory.stat", "file_mapped 1\nfile ", 5 * gib, "\nshmem ", 2 * gib);
  m.put("cg/memory/jobs/7/memory.limit_in_bytes", 8 * gib);
  m.put("cg/memory/jobs/7/memory.usage_in_bytes", 7 * gib);
  m.put("cg/memory/jobs/7/memory.stat", "shmem 0\ntotal_cache ", 5 * gib, "\ntotal_shmem ",
        2 * gib);
  CHECK(m.memory().total == 8 * gib);
  CHECK(m.memory().available == 4 * gib);
}

TEST_CASE("an ancestor that others have filled leaves no memory") {
  const machine m(machine::version::two);
  m.put("cg/jobs/7/memory.max", 8 * gib);
  m.put("cg/jobs/7/memory.current", gib);
  m.put("cg/jobs/memory.max", 16 * gib);
  m.put("cg/jobs/memory.current", 17 * gib);
  CHECK(m.memory().total == 8 * gib);
  CHECK(m.memory().available == 0);
}

TEST_CASE("kills for memory are counted by the nearest cgroup, or else by the machine") {
  const machine m(machine::version::two);
  m.put("proc/vmstat", "oom_kill 9\n");
  CHECK(memory_gauge(m.root()).oom_kills() == 9);
  m.put("cg/jobs/memory.events", "oom 5\noom_kill 3\noom_group_kill 0\n");
  CHECK(memory_gauge(m.root()).oom_kills() == 3);
}

TEST_CASE("a system with no /proc sets no limits") {
  const support::scratch empty;
  CHECK_FALSE(cpu_quota(empty.path()));
  CHECK(memory_gauge(empty.path()).read().available > 1024 * gib);
}

TEST_CASE("a process's own memory leaves out files and shared memory, where they are listed") {
  const auto on_linux = private_memory::from(
      "VmHWM:\t900 kB\nVmRSS:\t600 kB\nRssAnon:\t100 kB\nRssFile:\t200 kB\nRssShmem:\t300 kB\n");
  CHECK((on_linux.now == 100 * 1024 && on_linux.peak == 400 * 1024));
  const auto on_gvisor = private_memory::from("VmSize:\t9000 kB\nVmRSS:\t600 kB\n");
  CHECK((on_gvisor.now == 600 * 1024 && on_gvisor.peak == 600 * 1024));
}
