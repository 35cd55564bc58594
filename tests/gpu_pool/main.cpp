// The entry point of both suites, and the case that also runs on a real GPU.

#include <cstdlib>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <catch2/catch_session.hpp>
#include <catch2/catch_test_macros.hpp>

#include <drover/device/detail/survey.hpp>

#include "jobs.hpp"

namespace {

sighting use_the_gpu() {
  fake::framework::get().allocate(64 * MiB);
  return look();
}

}  // namespace

TEST_CASE("each worker sees one GPU, by UUID, and the parent never starts CUDA") {
  std::optional<stage> simulated;
  if (simulator::in_use()) simulated.emplace(simulator::description{.cards = {{}, {}}});
  const drover::detail::gpu_survey survey;
  if (survey.gpus().empty()) SKIP(survey.why_none());

  for (const drover::gpu& gpu : survey.gpus()) {
    drover::process_pool pool{{.workers = 2, .devices = gpu.uuid}};
    std::array tasks{pool.submit<use_the_gpu>(), pool.submit<use_the_gpu>()};
    for (pending& task : tasks) {
      const sighting seen = task.get();
      CHECK(seen.given == gpu.uuid);
      CHECK(seen.mask == gpu.uuid);
      CHECK(seen.cuda == std::vector{gpu.uuid.substr(4)});
      CHECK(task.attempts().back().peak_gpu_memory > 64 * MiB);
    }
  }
  CHECK_FALSE(drover::detail::cuda_driver_started());
}

int main(int argc, char** argv) {
  fake::framework::install();
  drover::init(argc, argv);
  return Catch::Session().run(argc, argv);
}
