// A group's step and checkpoint on the CPU. Stacks themselves are in torch_gpu.

#include <cstddef>
#include <vector>

#include <catch2/catch_session.hpp>

#include "group_sweep.hpp"

namespace grouped {

TEST_CASE("a group's members have the results that they have alone, though others are pruned") {
  const support::scratch dir;
  drover::process_pool pool{{.workers = 1, .devices = "cpu"}};
  const std::vector<config> configs{{0.1}, {0.001}, {0.05}, {0.002}, {0.2}, {0.003}};
  const auto together =
      run(pool, configs, {.dir = dir / "a", .asha = drover::asha{.reduction = 2}, .stack_size = 6});
  const auto alone = run(pool, configs, {.dir = dir / "b", .stack_size = 1});
  CHECK(together[0].epochs == 4);
  CHECK(together[5].epochs < 4);
  CHECK_THAT(together.summary(), Catch::Matchers::ContainsSubstring("It is compiled"));
  for (const auto& each : together) {
    for (const auto& other : alone) {
      if (other.number == each.number)
        CHECK(other.metrics.at("loss").at(each.epochs) == each.metrics.at("loss").at(each.epochs));
    }
  }
}

TEST_CASE("a sweep that was written in drover::stack's layers continues on ordinary modules") {
  drover::process_pool pool{{.workers = 1, .devices = "cpu"}};
  check_stored_folder(pool);
}

}  // namespace grouped

int main(int argc, char** argv) {
  drover::init(argc, argv);
  return Catch::Session().run(argc, argv);
}
