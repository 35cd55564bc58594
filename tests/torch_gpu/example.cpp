// The main example on the card.

#include <cmath>
#include <cstddef>
#include <string>

#include <catch2/catch_test_macros.hpp>

#include <drover/arena.hpp>
#include <drover/device.hpp>

#include "support/scratch.hpp"
#include "torch/lstm_run.hpp"

TEST_CASE("the main example replays its stacks as graphs, and learns what it does on the CPU") {
  if (drover::visible_gpus().empty()) SKIP("there is no GPU");
  const support::scratch dir;
  const auto trained_on = [&](const std::string& devices) {
    const lstm_test::run result(
        dir, "--models 2 --epochs 1 --window 2 --save best --devices " + devices);
    INFO(result.output);
    REQUIRE(result.exit_code == 0);
    CHECK((result.output.find("stacked, and is replayed") != std::string::npos) ==
          (devices == "0"));
    return drover::arena().load_all(dir / "best").tensors;
  };
  const auto on_cpu = trained_on("cpu");
  const auto on_gpu = trained_on("0");
  for (const char* name : {"lstm.weight_ih_l0", "lstm.weight_hh_l0", "head.weight"}) {
    const auto wanted = on_cpu.at(name).values<float>();
    const auto got = on_gpu.at(name).values<float>();
    REQUIRE((!wanted.empty() && got.size() == wanted.size()));
    for (std::size_t i = 0; i != got.size(); ++i) REQUIRE(std::abs(got[i] - wanted[i]) <= 1e-3F);
  }
}
