// The main example on the card.

#include <cstdint>
#include <string>

#include "card.hpp"
#include "support/scratch.hpp"
#include "torch/lstm_run.hpp"

TEST_CASE("the main example's --graph replays its steps, and changes no result") {
  const std::string one = "--models 1 --epochs 1 --window 2 --devices " + first_card().uuid;
  const support::scratch dir;
  const auto trained_with = [&](const std::string& flags) {
    const lstm_test::run result(dir, one + " --save best " + flags);
    INFO(result.output);
    REQUIRE(result.exit_code == 0);
    return drover::read_state_dict(dir / "best");
  };
  const auto replays = []() -> std::uint64_t {
    return simulator::in_use() ? simulator::machine_view().counts().graph_launches : 0;
  };

  const std::uint64_t before = replays();
  const drover::tensor_dict eager = trained_with("");
  CHECK(replays() == before);
  const drover::tensor_dict graphed = trained_with("--graph");
  if (simulator::in_use()) CHECK(replays() > before);

  REQUIRE(eager.contains("head.weight"));
  const double tolerance = simulator::in_use() ? 0 : 1e-3;  // cuDNN may choose other kernels
  for (const auto& [name, weights] : eager) {
    CAPTURE(name);
    CHECK(graphed.at(name).allclose(weights, tolerance, tolerance));
  }
}
