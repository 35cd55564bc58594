// These run on the simulated driver in one suite, and on a real GPU in another.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <stdexcept>
#include <thread>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/arena.hpp>
#include <drover/device/detail/survey.hpp>
#include <drover/prefetch.hpp>

#include "prefetch/helpers.hpp"
#include "prefetch_device/rig.hpp"
#include "support/rounds.hpp"

using namespace helpers;
using namespace std::chrono_literals;
using drover::prefetch_queue;

namespace {

class some_gpu {
 public:
  some_gpu() {
    if (rig::is_simulated()) machine_.emplace(simulator::description{.delay_one_in = 100});
    const drover::detail::gpu_survey survey;
    if (survey.gpus().empty()) SKIP(survey.why_none());
  }
  ~some_gpu() {
    if (machine_) CHECK(machine_->violations().empty());
  }

 private:
  std::optional<simulator::machine> machine_;
};

/// Sends numbered rows through a queue while the host and the consumer's stream stall at random.
/// Returns how many numbers arrived wrong.
std::int64_t damage(std::int64_t batches, std::int64_t width, std::int64_t stall_one_in) {
  const std::int64_t total = batches * 2 * width;
  rig::framework gpu(static_cast<std::size_t>(total));
  prefetch_queue queue{drover::rows(counting<std::int64_t>({batches * 2, width})),
                       {.batch_size = 2, .threads = 2, .depth = 3}};
  drover::generator random(1);
  for (const auto& [rows] : gpu.receive(queue.epoch(0))) {
    if (random.below(stall_one_in) == 0) gpu.stall(1us * random.below(500));
    if (random.below(stall_one_in * 4) == 0) std::this_thread::sleep_for(1us * random.below(200));
    gpu.read(rows);
  }
  CHECK(queue.stats().extra_batches == 0);
  std::int64_t intact = 0;
  for (std::int64_t next = 0; const std::int64_t value : gpu.seen())
    intact += value == next++ ? 1 : 0;
  return total - intact;
}

}  // namespace

TEST_CASE_METHOD(some_gpu, "many batches arrive intact under random delays") {
  CHECK(damage(support::rounds(10'000, 100'000), 4, 100) == 0);
}

TEST_CASE_METHOD(some_gpu, "large batches arrive intact behind slow kernels") {
  CHECK(damage(48, 1 << 15, 1) == 0);
}

TEST_CASE_METHOD(some_gpu, "the device gets the host's batches, across epochs and early exits") {
  rig::framework gpu(400);
  const drover::queue_options options{.batch_size = 4, .shuffle = true, .threads = GENERATE(0, 2)};
  prefetch_queue queue{numbers{30}, options};
  prefetch_queue twin{numbers{30}, options};
  indices expected;
  for (std::int64_t epoch = 0; epoch != 10; ++epoch) {
    for (const auto& [values] : gpu.receive(queue.epoch(epoch)) | std::views::take(epoch)) {
      gpu.stall(100us);
      gpu.read(values);
    }
    for (const auto value : column<std::int64_t>(twin.epoch(epoch) | std::views::take(epoch))) {
      expected.push_back(value);
    }
    CHECK(queue.position() == twin.position());
  }
  CHECK(gpu.seen() == expected);
  CHECK(queue.stats().pinned_bytes == queue.stats().ring_bytes);
}

TEST_CASE_METHOD(some_gpu, "kept device tensors outlive the queue") {
  rig::framework gpu(40);
  std::vector<rig::framework::tensor> kept;
  {
    prefetch_queue queue{numbers{40}, {.batch_size = 2, .threads = 1, .depth = 2}};
    for (const auto& [values] : gpu.receive(queue.epoch(0))) kept.push_back(values);
    CHECK(queue.stats().extra_batches == 0);
  }
  for (const auto& values : kept) gpu.read(values);
  CHECK(gpu.seen() == count_up(0, 40));
}

TEST_CASE_METHOD(some_gpu, "lengths, and fields that ask to, stay on the host") {
  rig::framework gpu(4);
  const auto ragged =
      drover::ragged_tensor::from_rows(drover::arena(), std::vector<indices>{{7}, {8, 9}, {}});
  prefetch_queue queue{
      drover::rows(ragged, count_up(0, 3)), {.batch_size = 2}, drover::keep_on_host{2}};
  indices first_lengths;
  for (const auto& [tokens, lengths, labels] : gpu.receive(queue.epoch(0))) {
    REQUIRE((!tokens.on_host && lengths.on_host && labels.on_host));
    gpu.read(tokens);
    first_lengths.push_back(*static_cast<const std::int64_t*>(lengths.memory.get()));
  }
  CHECK(gpu.seen() == indices{7, 0, 8, 9});
  CHECK(first_lengths == indices{1, 0});
}

TEST_CASE_METHOD(some_gpu, "sending ahead does not bring a producer's exception forward") {
  rig::framework gpu(8);
  const numbers source{8, [](std::int64_t index) {
                         if (index == 3) throw std::runtime_error("bad row");
                       }};
  prefetch_queue queue{source, {.batch_size = 1, .threads = 0}};
  const auto train = [&] {
    for (const auto& [values] : gpu.receive(queue.epoch(0))) gpu.read(values);
  };
  CHECK_THROWS_WITH(train(), "cannot read sample 3: bad row");
  CHECK(gpu.seen() == count_up(0, 3));
  CHECK(queue.position().batches == 3);
}
