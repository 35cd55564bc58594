// Which GPU a worker gets, and what becomes of a GPU that fails.

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "jobs.hpp"

using Catch::Matchers::ContainsSubstring;
using drover::process_pool;
using strings = std::vector<std::string>;

namespace {

constexpr const char* mask_variable = "CUDA_VISIBLE_DEVICES";
constexpr const char* early_variable = "GPU_POOL_TEST_STARTS_CUDA_EARLY";

// Like a library whose static initialiser counts devices.
[[maybe_unused]] const bool started_early =
    std::getenv(early_variable) != nullptr &&
    drover::detail::driver().init.unchecked(0) == CUDA_SUCCESS;

simulator::description cards(std::size_t count) {
  return {.cards = std::vector<simulator::card>(count)};
}

/// NVML lists the small one first, and CUDA the large one.
simulator::description small_and_large() {
  return {.cards = {{.name = "Small", .bytes = 8 * GiB, .speed = 1},
                    {.name = "Large", .bytes = 40 * GiB, .speed = 2}}};
}

/// The GPUs on which `count` jobs run side by side.
std::multiset<std::string> gpus_of_jobs(const stage& machine, process_pool<>& pool,
                                        std::size_t count, std::size_t first_id = 0) {
  auto tasks = submit_jobs(pool, count, {.id = first_id, .bytes = GiB});
  machine.run_abreast(count, count);
  std::multiset<std::string> used;
  for (pending& task : tasks) {
    const sighting seen = result_of(task);
    CHECK(seen.cuda == strings{seen.given.substr(4)});
    used.insert(seen.given);
  }
  return used;
}

template <class Action>
std::string errors_printed_by(Action action) {
  using drover::detail::unique_fd;
  const support::scratch folder;
  const std::string path = folder.write("errors", "");
  {
    const unique_fd before(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));
    const auto restore = drover::detail::on_release([&] { ::dup2(before.get(), STDERR_FILENO); });
    ::dup2(unique_fd(::open(path.c_str(), O_WRONLY | O_CLOEXEC)).get(), STDERR_FILENO);
    action();
  }
  return drover::detail::read_text(path);
}

std::string refusal_of(const std::string& devices) {
  try {
    const process_pool pool{{.workers = 1, .devices = devices}};
  } catch (const drover::error& refused) {
    return refused.what();
  }
  return "accepted";
}

sighting work_with_helper_thread(job given) {
  std::thread([] { const drover::detail::gpu_context context(0); }).join();
  return work(given);
}

void access_illegally() {
  simulator::machine_view().fail("cuMemAlloc", CUDA_ERROR_ILLEGAL_ADDRESS, {.times = 1});
  fake::framework::get().allocate(MiB);
}

void fault_after_returning() {
  simulator::machine_view().fail("cuEventSynchronize", CUDA_ERROR_LAUNCH_FAILED, {.times = 1});
}

void throw_device_error() {
  throw drover::detail::cuda_error(CUDA_ERROR_ASSERT, "device-side assert triggered");
}

std::string oom_score() { return drover::detail::read_text("/proc/self/oom_score_adj"); }

}  // namespace

TEST_CASE("on five GPUs no process strays to a second, and all memory is free at the end") {
  const stage machine{cards(5)};
  {
    process_pool pool{{.workers = 10, .devices = "gpu"}};
    std::vector<pending> tasks(15);
    for (std::size_t id = 0; id < tasks.size(); ++id) {
      tasks[id] = pool.submit<work_with_helper_thread>(job{.id = id, .bytes = 3 * GiB});
    }
    machine.run_abreast(10, 15);
    std::map<pid_t, std::string> homes;
    for (pending& task : tasks) {
      const sighting seen = result_of(task);
      CHECK(homes.emplace(seen.pid, seen.given).first->second == seen.given);
      CHECK(seen.mask == seen.given);
      REQUIRE(task.attempts().size() == 1);
      CHECK(pool.gpus().at(std::stoul(task.attempts()[0].device.substr(4))).uuid == seen.given);
    }
  }
  CHECK(machine.processes().size() == 10);
  for (const simulator::cuda_process& process : machine.processes()) {
    CHECK(process.pid != ::getpid());
    CHECK(process.contexts.size() == 1);
  }
  for (std::size_t device = 0; device < 5; ++device) {
    CHECK(machine.peak_contexts(device) == 2);
    CHECK(machine.used(device) == 0);
  }
}

TEST_CASE("a parent that has started CUDA makes a pool whose workers use CUDA") {
  const stage machine{small_and_large()};
  const drover::detail::device_allocation parents(drover::detail::gpu_context(0), GiB);
  process_pool pool{{.workers = 2, .devices = "gpu"}};
  CHECK(gpus_of_jobs(machine, pool, 2) == std::multiset{machine.uuid(0), machine.uuid(1)});
}

TEST_CASE("workers get their own GPU although a static initialiser starts CUDA") {
  const stage machine{cards(2)};
  const simulator::variable early(early_variable, "1");
  process_pool pool{{.workers = 2, .devices = "gpu"}};
  CHECK(gpus_of_jobs(machine, pool, 2) == std::multiset{machine.uuid(0), machine.uuid(1)});
}

TEST_CASE("a pool hands out only the GPUs that it inherited") {
  simulator::description wanted = cards(7);
  wanted.cards[6].instances = {4 * GiB, 4 * GiB, 8 * GiB};
  const stage machine{wanted};
  const simulator::variable order("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
  const auto uuid = [&](std::size_t device) { return machine.uuid(device); };
  const auto [text, first, second] = GENERATE_REF(table<std::string, std::size_t, std::size_t>({
      {"4,5", 4, 5},
      {"3,1,-1,2", 3, 1},
      {uuid(2) + "," + uuid(0).substr(0, 12), 2, 0},
      {uuid(9) + "," + uuid(7), 9, 7},
  }));
  CAPTURE(text);
  const simulator::variable mask(mask_variable, text);
  process_pool pool{{.workers = 4, .devices = "gpu"}};
  CHECK(gpus_of_jobs(machine, pool, 4) ==
        std::multiset{uuid(first), uuid(first), uuid(second), uuid(second)});
}

TEST_CASE("a device list counts within the inherited mask") {
  const stage machine{cards(6)};
  const simulator::variable mask(mask_variable, "5,3,4");
  process_pool pool{{.workers = 2, .devices = "0," + machine.uuid(4).substr(0, 12)}};
  CHECK(gpus_of_jobs(machine, pool, 2) == std::multiset{machine.uuid(5), machine.uuid(4)});
  CHECK_THAT(refusal_of("3"), ContainsSubstring("absent") && ContainsSubstring(machine.uuid(3)));
  CHECK_THAT(refusal_of(machine.uuid(0)), ContainsSubstring("absent"));
  CHECK_THAT(refusal_of("GPU-c0de"), ContainsSubstring("ambiguous"));
  CHECK_THAT(refusal_of("1," + machine.uuid(3)), ContainsSubstring("twice"));
  CHECK_THAT(refusal_of("-1"), ContainsSubstring("not understood"));
  CHECK_THAT(refusal_of(""), ContainsSubstring("not understood"));
}

TEST_CASE("the large job gets the large card, whatever NVML's order") {
  const stage machine{small_and_large()};
  machine.release_all();
  const bool declared = GENERATE(true, false);
  process_pool pool{{.workers = 2, .devices = "gpu"}};
  CHECK(pool.gpus().at(0).name == "Large");
  auto tasks = submit_jobs(pool, 3, {.bytes = 30 * GiB}, {.gpu_memory = declared ? 30 * GiB : 0});
  for (pending& task : tasks) CHECK(result_of(task).given == machine.uuid(1));
  if (declared) CHECK(machine.peak_contexts(0) == 0);
}

TEST_CASE("a card that another program fills gets no task") {
  const stage machine{cards(2)};
  REQUIRE(machine.hold(0, 16 * GiB - 100 * MiB));
  process_pool pool{{.workers = 2, .devices = "gpu"}};
  CHECK(gpus_of_jobs(machine, pool, 2).count(machine.uuid(1)) == 2);
  CHECK(machine.counts().refused_for_memory == 0);
}

TEST_CASE("auto takes GPUs only when the program can use them, and says what it chose") {
  const stage machine;
  const auto choose = [](bool expects_gpu) {
    return errors_printed_by([&] {
      process_pool pool{{.workers = 1}};
      CHECK(pool.gpus().empty() != expects_gpu);
      CHECK(pool.submit<look>().get().cuda.empty() != expects_gpu);
    });
  };
  CHECK_THAT(choose(true), ContainsSubstring(machine.uuid(0)) && ContainsSubstring("16.0 GiB"));
  {
    const simulator::variable mask(mask_variable, "");
    CHECK_THAT(choose(false), ContainsSubstring("CPU") && ContainsSubstring(mask_variable));
  }
  const simulator::variable cpu_only(fake::cpu_only_variable, "1");
  choose(false);
}

TEST_CASE("a worker of a CPU pool cannot reach a GPU") {
  const stage machine;
  process_pool pool{{.workers = 1, .devices = "cpu"}};
  const sighting seen = pool.submit<look>({.gpu_memory = 100 * GiB}).get();
  CHECK(seen.given.empty());
  CHECK(seen.cuda.empty());
  CHECK(machine.processes().empty());
}

TEST_CASE("asking for a missing GPU says whether driver, device or framework is absent") {
  const std::string devices = GENERATE("gpu", "0");
  {
    const stage machine{{.has_driver = false}};
    CHECK_THAT(refusal_of(devices), ContainsSubstring("no NVIDIA driver"));
  }
  {
    const stage machine{cards(0)};
    CHECK_THAT(refusal_of(devices), ContainsSubstring("no device"));
  }
  const stage machine;
  const simulator::variable cpu_only(fake::cpu_only_variable, "1");
  CHECK_THAT(refusal_of(devices), ContainsSubstring("CUDA LibTorch is absent"));
}

TEST_CASE("a worker that saw a device error is never reused") {
  const stage machine;
  machine.release_all();
  process_pool pool{{.workers = 1, .devices = "gpu"}};
  const bool late = GENERATE(false, true);
  auto poisoned = late ? pool.submit<fault_after_returning>() : pool.submit<access_illegally>();
  auto next = pool.submit<work>(job{.bytes = GiB});
  const drover::task_error failed = error_of(poisoned);
  CHECK(failed.kind() == drover::failure::exception);
  CHECK_THAT(failed.message(), ContainsSubstring(late ? "(719)" : "CUDA_ERROR_ILLEGAL_ADDRESS"));
  CHECK(result_of(next).pid != failed.pid());
  CHECK(next.attempts().size() == 1);
}

TEST_CASE("a GPU that keeps failing is set aside, and every task finishes on the other") {
  const stage machine{cards(2)};
  machine.release_all();
  const std::size_t workers = GENERATE(1U, 4U);
  const std::string call = GENERATE("cuDevicePrimaryCtxRetain", "cuMemAlloc");
  CAPTURE(workers, call);
  machine.fail(call, CUDA_ERROR_ECC_UNCORRECTABLE, {.device = 0});
  const std::string printed = errors_printed_by([&] {
    process_pool pool{{.workers = workers, .fresh_workers = true, .devices = "gpu"}};
    auto tasks = submit_jobs(pool, 16, {.bytes = GiB});
    CHECK(finish(tasks) <= tasks.size() + 2 + workers);
    for (pending& task : tasks) CHECK(task.attempts().back().device == "gpu:1");
  });
  CHECK_THAT(printed, ContainsSubstring("GPU 0") && ContainsSubstring("set aside"));
}

TEST_CASE("tasks that fail on every GPU cost the pool none") {
  const stage machine{cards(3)};
  process_pool pool{{.workers = 6, .devices = "gpu"}};
  std::vector<drover::future<void>> broken;
  while (broken.size() < 12) broken.push_back(pool.submit<throw_device_error>());
  for (auto& task : broken) {
    CHECK_THAT(error_of(task).message(), ContainsSubstring("device-side assert"));
    CHECK(task.attempts().size() <= 3);
  }
  const auto used = gpus_of_jobs(machine, pool, 6);
  for (std::size_t device = 0; device < 3; ++device) CHECK(used.contains(machine.uuid(device)));
}

TEST_CASE("when every GPU is broken, each task fails with the driver's error") {
  const stage machine{cards(2)};
  machine.fail("cuDevicePrimaryCtxRetain", CUDA_ERROR_ECC_UNCORRECTABLE);
  process_pool pool{{.workers = 4, .devices = "gpu"}};
  for (pending& task : submit_jobs(pool, 8, {.bytes = GiB})) {
    CHECK_THAT(error_of(task).message(), ContainsSubstring("(214)"));
  }
}

TEST_CASE("the kernel's OOM killer prefers a worker to its supervisor") {
  const stage machine;
  const std::string before = oom_score();
  process_pool pool{{.workers = 1, .devices = "gpu"}};
  CHECK(pool.submit<oom_score>().get() == "1000\n");
  CHECK(oom_score() == before);
}
