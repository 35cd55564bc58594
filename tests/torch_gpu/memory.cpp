// Booking, with LibTorch's own allocator and its own errors.

#include <algorithm>
#include <cstdint>
#include <vector>

#include <c10/cuda/CUDACachingAllocator.h>

#include "card.hpp"
#include "support/scratch.hpp"

namespace {
namespace memory {

using Catch::Matchers::ContainsSubstring;
using simulator::GiB;
using simulator::MiB;
using signal = drover::channel<int>;

torch::Tensor allocate(std::uint64_t bytes) {
  return torch::empty({static_cast<std::int64_t>(bytes)},
                      torch::device(drover::torch_device()).dtype(torch::kUInt8));
}

/// Holds that much, and goes forward and backward through a product.
void train_beside(std::uint64_t bytes) {
  const torch::Tensor held = allocate(bytes);
  const torch::Tensor weight =
      torch::ones({8, 8}, torch::device(drover::torch_device()).requires_grad(true));
  weight.mm(weight).sum().backward();
}

/// Says that it is there, waits for the others, and holds its memory until one has run out.
void crowd(std::uint64_t bytes, const signal& news, const signal& begin, const signal& end) {
  news.send(0);
  static_cast<void>(begin.receive());
  try {
    const torch::Tensor held = allocate(bytes);
    static_cast<void>(end.receive());
  } catch (const c10::Error&) {
    news.send(0);
    throw;
  }
}

void check_five_crowd_in() {
  drover::process_pool pool{on_first_card(5)};
  signal news(256);
  signal begin(1);
  signal end(1);
  std::vector<drover::future<void>> tasks;
  while (tasks.size() != 5) {
    tasks.push_back(pool.submit<crowd>(first_card().total_bytes / 40 * 15, news, begin, end));
  }
  for (int arrived = 0; arrived != 5; ++arrived) REQUIRE(news.receive());
  begin.close();
  REQUIRE(news.receive());
  end.close();
  for (auto& each : tasks) CHECK_NOTHROW(each.get());
  CHECK(std::ranges::any_of(tasks, [](const auto& each) {
    return each.attempts().front().failed == drover::failure::out_of_memory;
  }));
}

void check_the_cap() {
  drover::process_pool pool{on_first_card()};
  auto accurate = pool.submit<train_beside>({.gpu_memory = 4 * GiB}, 4 * GiB);
  CHECK_NOTHROW(accurate.get());
  CHECK(accurate.attempts().size() == 1);
  auto overdrawn = pool.submit<train_beside>({.gpu_memory = GiB}, 2 * GiB);
  overdrawn.wait();
  CHECK(overdrawn.attempts().front().failed == drover::failure::out_of_memory);
}

double fraction() { return c10::cuda::CUDACachingAllocator::getMemoryFraction(0); }

simulator::description one_card_with(simulator::nvml_mode nvml) {
  require_rehearsal();
  simulator::description wanted = rehearsal::one_card();
  wanted.nvml = nvml;
  return wanted;
}

TEST_CASE("five tasks that declare nothing, and need 15/40 of the card each, all finish") {
  check_five_crowd_in();
}

TEST_CASE("they finish too where NVML cannot list processes") {
  const simulator::machine machine(one_card_with(simulator::nvml_mode::no_processes));
  check_five_crowd_in();
  CHECK(machine.violations().empty());
}

TEST_CASE("a task that asks for more than the card has fails at its first attempt") {
  drover::process_pool pool{on_first_card(4)};
  auto task = pool.submit<train_beside>(first_card().total_bytes / 4 * 5);
  CHECK_THAT(error_of(task).what(),
             ContainsSubstring("ran out of") && ContainsSubstring("GiB more"));
  CHECK(task.attempts().size() == 1);
}

TEST_CASE("an accurate gpu_memory fits at once, and an overdraft meets the cap") {
  check_the_cap();
}

TEST_CASE("a card with unified memory has the cap too") {
  const simulator::machine machine(one_card_with(simulator::nvml_mode::no_memory));
  check_the_cap();
}

TEST_CASE("the user's own limit on the allocator is kept") {
  const simulator::variable limit("PYTORCH_CUDA_ALLOC_CONF", "per_process_memory_fraction:0.25");
  drover::process_pool pool{on_first_card()};
  const auto is_a_quarter = [](double share) { return share > 0.249 && share < 0.251; };
  CHECK(is_a_quarter(pool.submit<fraction>().get()));
  CHECK(pool.submit<fraction>({.gpu_memory = 64 * MiB}).get() < 0.2);
  CHECK(is_a_quarter(pool.submit<fraction>({.gpu_memory = first_card().total_bytes / 2}).get()));
  CHECK(is_a_quarter(pool.submit<fraction>().get()));
}

TEST_CASE("a card in exclusive mode gets one worker at a time") {
  simulator::description wanted = one_card_with(simulator::nvml_mode::normal);
  wanted.cards[0].mode = simulator::compute_mode::exclusive;
  const simulator::machine machine(wanted);
  drover::process_pool pool{on_first_card(3)};
  for (auto& task : pool.map<train_beside>(std::vector{MiB, MiB, MiB})) {
    CHECK_NOTHROW(task.get());
    CHECK(task.attempts().size() == 1);
  }
}

TEST_CASE("behind MPS such a card is shared") {
  simulator::description wanted = one_card_with(simulator::nvml_mode::normal);
  wanted.cards[0].mode = simulator::compute_mode::exclusive_behind_mps;
  const simulator::machine machine(wanted);
  const support::scratch pipes;
  pipes.write("control", "");
  const simulator::variable server("CUDA_MPS_PIPE_DIRECTORY", pipes.path().string());
  check_five_crowd_in();
}

}  // namespace memory
}  // namespace
