// The main example on the card.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>

#include <catch2/catch_test_macros.hpp>

#include <drover/arena.hpp>
#include <drover/device.hpp>

#include "simulator/machine.hpp"
#include "support/scratch.hpp"
#include "torch/lstm_run.hpp"

TEST_CASE("the main example's --graph replays its steps, and changes no result") {
  if (drover::visible_gpus().empty()) SKIP("there is no GPU");
  const support::scratch dir;
  const auto trained_with = [&](const std::string& flags) {
    const lstm_test::run result(
        dir, "--models 1 --epochs 1 --window 2 --devices 0 --save best " + flags);
    INFO(result.output);
    REQUIRE(result.exit_code == 0);
    return drover::arena().load_all(dir / "best").tensors;
  };
  const auto replays = []() -> std::uint64_t {
    return simulator::in_use() ? simulator::machine_view().counts().graph_launches : 0;
  };

  const std::uint64_t before = replays();
  const auto eager = trained_with("");
  CHECK(replays() == before);
  const auto graphed = trained_with("--graph");
  if (simulator::in_use()) CHECK(replays() > before);

  const float tolerance = simulator::in_use() ? 0 : 1e-3F;  // cuDNN may choose other kernels
  for (const char* name : {"lstm.weight_ih_l0", "lstm.weight_hh_l0", "head.weight"}) {
    const auto wanted = eager.at(name).values<float>();
    const auto got = graphed.at(name).values<float>();
    REQUIRE((!wanted.empty() && got.size() == wanted.size()));
    for (std::size_t i = 0; i != got.size(); ++i)
      REQUIRE(std::abs(got[i] - wanted[i]) <= tolerance);
  }
}
