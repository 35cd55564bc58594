#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <list>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/device.hpp>
#include <drover/device/detail/handles.hpp>
#include <drover/device/detail/survey.hpp>

#include "child.hpp"
#include "simulator/machine.hpp"

using Catch::Matchers::ContainsSubstring;
using drover::detail::cuda_driver_started;
using drover::detail::gpu_context;
using drover::detail::gpu_survey;
using simulator::GiB;
using simulator::MiB;
using simulator::nvml_mode;
using devices = std::vector<std::size_t>;

namespace {

constexpr const char* mask_variable = "CUDA_VISIBLE_DEVICES";

/// NVML lists them small, large, medium; CUDA lists them large, medium, small.
simulator::description unequal_cards() {
  return {.cards = {{.name = "Small", .bytes = 8 * GiB, .speed = 1},
                    {.name = "Large", .bytes = 80 * GiB, .speed = 3},
                    {.name = "Medium", .bytes = 24 * GiB, .speed = 2}}};
}

/// The machine's numbers for the GPUs that drover finds.
devices visible(const simulator::machine& machine) {
  devices found;
  for (const drover::gpu& gpu : drover::visible_gpus()) {
    std::size_t device = 0;
    while (machine.uuid(device) != gpu.uuid) ++device;
    found.push_back(device);
  }
  return found;
}

devices visible(const simulator::machine& machine, const std::string& mask) {
  const simulator::variable set(mask_variable, mask);
  return visible(machine);
}

bool has_no_children() { return ::waitpid(-1, nullptr, WNOHANG) == -1 && errno == ECHILD; }

}  // namespace

TEST_CASE("the inherited mask is read as CUDA reads it") {
  const simulator::machine machine{{.cards = std::vector<simulator::card>(6)}};
  const auto uuid = [&](std::size_t device) { return machine.uuid(device); };
  const std::vector<std::pair<std::string, devices>> table{
      {"", {}},
      {"-1", {}},
      {"NoDevFiles", {}},
      {"0", {0}},
      {"4,5", {4, 5}},
      {"5,0,3", {5, 0, 3}},
      {" 1 , 2 ", {1, 2}},
      {"01,+2", {1, 2}},
      {"1gpu,2", {1, 2}},
      {"1,2,", {1, 2}},
      {"1,,2", {1}},
      {"0,2,-1,1", {0, 2}},
      {"0,6,1", {0}},
      {"0,99999999999999999999999,1", {0}},
      {"1,2,1", {}},
      {uuid(3), {3}},
      {uuid(5) + "," + uuid(1), {5, 1}},
      {uuid(4).substr(0, 10), {4}},
      {uuid(2) + ",GPU-c0de," + uuid(1), {2}},
      {uuid(2) + ",GPU-ffff," + uuid(1), {2}},
      {uuid(2) + "0", {}},
      {uuid(2).substr(4), {}},
      {uuid(2) + "," + uuid(2), {}},
      {uuid(2) + ",0", {2, 0}},
      {uuid(2) + ",2", {}},
      {"MIG-" + uuid(2).substr(4), {}},
  };
  CHECK(visible(machine) == devices{0, 1, 2, 3, 4, 5});
  for (const auto& [mask, expected] : table) {
    CAPTURE(mask);
    CHECK(visible(machine, mask) == expected);
  }
  CHECK(machine.processes().empty());
}

TEST_CASE("ordinals are CUDA's, not NVML's, and finding them leaves CUDA unstarted") {
  const simulator::machine machine{unequal_cards()};
  CHECK(visible(machine) == devices{1, 2, 0});
  CHECK(visible(machine, "2,0") == devices{0, 1});

  const simulator::variable mask(mask_variable, "0");
  const gpu_survey survey;
  REQUIRE(survey.gpus().size() == 1);
  CHECK(survey.gpus()[0].name == "Large");
  CHECK(survey.gpus()[0].total_bytes == 80 * GiB);
  REQUIRE(machine.hold(1, 5 * GiB));
  CHECK(survey.memory(0).value().used == 5 * GiB);

  CHECK_FALSE(cuda_driver_started());
  CHECK(has_no_children());
  for (const simulator::cuda_process& probe : machine.processes()) {
    CHECK(probe.pid != ::getpid());
    CHECK(probe.contexts.empty());
  }
}

TEST_CASE("no probe process runs where the order cannot matter") {
  const simulator::machine machine{unequal_cards()};
  CHECK(visible(machine, machine.uuid(2)) == devices{2});
  CHECK(visible(machine, "").empty());
  const simulator::variable order("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
  CHECK(visible(machine, "0,2") == devices{0, 2});
  CHECK(machine.processes().empty());
}

TEST_CASE("equal cards are numbered by PCI address, whatever NVML's order") {
  const simulator::machine machine{{.cards = {{.bus = 9}, {.bus = 3}, {.bus = 5}}}};
  CHECK(visible(machine) == devices{1, 2, 0});
}

TEST_CASE("a process that has started CUDA asks its own driver for the order") {
  const simulator::machine machine{unequal_cards()};
  const bool masked = GENERATE(false, true);
  const simulator::variable mask(mask_variable,
                                 masked ? std::optional<std::string>("2,0") : std::nullopt);
  const gpu_context context(0);
  CHECK(cuda_driver_started());
  CHECK(visible(machine) == (masked ? devices{0, 1} : devices{1, 2, 0}));
  CHECK(machine.processes().size() == 1);
  CHECK(machine.violations().empty());
}

TEST_CASE("discovery agrees with the driver on random machines and masks") {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): repeatable
  for (int round = 0; round < 40; ++round) {
    simulator::description wanted{.cards = std::vector<simulator::card>(1 + random() % 5)};
    for (std::size_t index = 0; index < wanted.cards.size(); ++index) {
      const auto model = static_cast<int>(random() % 3);
      wanted.cards[index] = {.name = "Model " + std::to_string(model),
                             .speed = model,
                             .bus = static_cast<unsigned>(1 + random() % 8 * 8 + index),
                             .forbidden = random() % 8 == 0};
    }
    const simulator::machine machine{wanted};
    std::string text;
    for (auto entries = 1 + random() % 3; entries > 0; --entries) {
      const std::size_t pick = random() % wanted.cards.size();
      text += (random() % 3 == 0 ? machine.uuid(pick) : std::to_string(pick)) + ',';
    }
    const simulator::variable mask(mask_variable, text);
    CAPTURE(round, text);

    std::vector<std::string> found;
    for (const drover::gpu& gpu : drover::visible_gpus()) found.push_back(gpu.uuid.substr(4));
    const auto& cuda = drover::detail::driver();
    if (cuda.init.unchecked(0) == CUDA_SUCCESS) {
      CHECK(found == drover::detail::uuids_by_ordinal(cuda));
    } else {
      CHECK(found.empty());
    }
  }
}

TEST_CASE("a probe that fails leaves the PCI order") {
  const simulator::machine machine{unequal_cards()};
  machine.fail("cuInit", CUDA_ERROR_UNKNOWN);
  CHECK(visible(machine, "0,2") == devices{0, 2});
  CHECK(has_no_children());
}

TEST_CASE("a probe that hangs is killed at its deadline") {
  const simulator::machine machine{unequal_cards()};
  machine.fail("cuInit", simulator::hang);
  CHECK_FALSE(drover::detail::probe_ordinals(std::chrono::milliseconds(50)));
  CHECK(has_no_children());
}

TEST_CASE("a card in MIG mode is offered as its instances") {
  const simulator::machine machine{
      {.cards = {{.bytes = 40 * GiB, .instances = {20 * GiB, 5 * GiB}}, {.bytes = 40 * GiB}}}};
  CHECK(visible(machine) == devices{2, 3, 1});
  CHECK(visible(machine, "0") == devices{2, 3});
  CHECK(visible(machine, "1") == devices{1});
  CHECK(visible(machine, machine.uuid(0)) == devices{2, 3});
  CHECK(visible(machine, machine.uuid(3) + "," + machine.uuid(2)) == devices{3, 2});
  CHECK(visible(machine, machine.uuid(3) + "," + machine.uuid(1)) == devices{3, 1});
  CHECK(visible(machine, "MIG-" + machine.uuid(0) + "/3/0") == devices{3});
  CHECK(visible(machine, machine.uuid(0) + "," + machine.uuid(3)).empty());

  const simulator::variable mask(mask_variable, machine.uuid(3));
  const gpu_survey survey;
  REQUIRE(machine.hold(3, GiB));
  CHECK(survey.gpus().at(0).total_bytes == 5 * GiB);
  CHECK(survey.memory(0).value().used == GiB);
}

TEST_CASE("a started driver that shows one MIG instance does not widen the mask") {
  const simulator::machine machine{
      {.cards = {{.instances = {4 * GiB, 4 * GiB}}, {.name = "Fast", .speed = 2}}}};
  const simulator::variable mask(mask_variable, "0," + machine.uuid(3));
  const gpu_context context(0);
  CHECK(visible(machine) == devices{1, 3});
}

TEST_CASE("a card that may not be opened takes no ordinal") {
  const simulator::machine machine{{.cards = {{.forbidden = true}, {}, {}}}};
  CHECK(visible(machine, "0") == devices{1});
}

TEST_CASE("an empty survey says what is missing") {
  const auto why_none = [](const simulator::description& wanted, const char* mask = "0") {
    const simulator::machine machine{wanted};
    const simulator::variable set(mask_variable, mask);
    const gpu_survey survey;
    CHECK(survey.gpus().empty());
    return survey.why_none();
  };
  CHECK_THAT(why_none({.has_driver = false}),
             ContainsSubstring("no NVIDIA driver") && ContainsSubstring("Driver Not Loaded"));
  CHECK_THAT(why_none({.cards = {}}), ContainsSubstring("reports no device"));
  CHECK_THAT(why_none({.cards = {{.forbidden = true}}}), ContainsSubstring("permissions"));
  CHECK_THAT(why_none({.cards = {{.mig = true}}}), ContainsSubstring("no instance exists"));
  CHECK_THAT(why_none({}, "3"), ContainsSubstring("CUDA_VISIBLE_DEVICES=\"3\" hides every GPU"));
  CHECK_THAT(why_none({}, "0,0"), ContainsSubstring("names a device twice"));
}

TEST_CASE("a missing library or entry point is an error that names it") {
  using call = drover::detail::driver_call<CUresult()>;
  CHECK_THROWS_WITH(call(drover::detail::shared_library("libabsent.so.1"), "cuInit"),
                    ContainsSubstring("no NVIDIA driver") && ContainsSubstring("libabsent.so.1"));
  CHECK_THROWS_WITH(call(drover::detail::driver().library, "cuFuture"),
                    ContainsSubstring("lacks cuFuture"));
}

TEST_CASE("the survey counts the driver, other programs and each process") {
  const simulator::machine machine{{.context_bytes = 300 * MiB, .reserved_bytes = 100 * MiB}};
  const gpu_survey survey;
  REQUIRE(machine.hold(0, GiB));
  std::list<child> users;
  for (int count = 0; count < 12; ++count) {
    REQUIRE(users
                .emplace_back([](auto say) {
                  const drover::detail::device_allocation held(gpu_context(0), 200 * MiB);
                  say("holding");
                  for (;;) ::pause();
                })
                .next_line() == "holding");
  }
  CHECK(survey.memory(0).value().total == 16 * GiB);
  CHECK(survey.memory(0).value().used == 100 * MiB + GiB + 12 * (500 * MiB));
  const auto held = survey.processes(0);
  CHECK(held.size() == 13);
  for (const child& user : users) CHECK(held.at(user.pid()) == 500 * MiB);
}

TEST_CASE("what NVML cannot tell is unknown, not zero") {
  const auto mode =
      GENERATE(nvml_mode::foreign_pids, nvml_mode::zero_bytes, nvml_mode::unknown_bytes,
               nvml_mode::no_processes, nvml_mode::no_memory);
  const simulator::machine machine{{.nvml = mode}};
  const gpu_survey survey;
  const gpu_context context(0);
  REQUIRE(survey.gpus().size() == 1);
  CHECK_FALSE(survey.processes(0).contains(::getpid()));
  CHECK(survey.processes(0).size() == (mode == nvml_mode::foreign_pids ? 1 : 0));
  CHECK(survey.memory(0).has_value() == (mode != nvml_mode::no_memory));
  CHECK((survey.gpus()[0].total_bytes == 0) == (mode == nvml_mode::no_memory));
}

TEST_CASE("a card that is lost after discovery has no figures, and the others keep theirs") {
  const simulator::machine machine{{.cards = {{}, {}}}};
  const gpu_survey survey;
  machine.fail("nvmlDeviceGetMemoryInfo", NVML_ERROR_GPU_IS_LOST, {.device = 0});
  CHECK(drover::visible_gpus().size() == 2);  // a second session ends, and the first goes on
  CHECK_FALSE(survey.memory(0));
  CHECK(survey.memory(1));
}
