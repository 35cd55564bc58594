// A fit under real kills.

#include <string_view>
#include <vector>

#include <catch2/catch_session.hpp>

#include "subject.hpp"
#include "support/rounds.hpp"
#include "sweep/subject.hpp"

namespace fitting {
namespace {

/// The first config saves after every step, and the others by the clock.
int run_subject(const fs::path& dir) {
  const table data(96);
  const std::vector<config> configs{{.dropout = 0.2,
                                     .epochs = 6,
                                     .batch_size = 24,
                                     .schedule = drover::schedule_kind::one_cycle,
                                     .save_every = 0},
                                    {.lr = 0.2,
                                     .dropout = 0.1,
                                     .epochs = 40,
                                     .patience = 4,
                                     .schedule = drover::schedule_kind::plateau,
                                     .save_every = 1e-3},
                                    {.width = 8, .epochs = 20}};
  return try_to_fit(configs, divided({data.x, data.y + (50 * torch::randn({96}))}), in(dir))
                 .finished()
             ? 0
             : 1;
}

}  // namespace

TEST_CASE("a fit that is killed at seeded moments ends with the unbroken run's predictions") {
  const support::scratch dir;
  REQUIRE(run_subject(dir / "whole") == 0);
  const results whole = drover::read_fit<make>(dir / "whole");
  const table unseen(20, 2);
  drover::generator random(1);
  for (int kills = 0, round = 0; kills < support::rounds(8, 100); ++round) {
    const fs::path folder = dir / concat(round);
    kills += support::finish_despite_kills(folder, 8, random, 10);
    const results got = drover::read_fit<make>(folder);
    for (std::size_t rank = 0; rank != 3; ++rank) {
      REQUIRE(got[rank].metrics == whole[rank].metrics);
      REQUIRE(got.model(rank).predict(unseen.x).equal(whole.model(rank).predict(unseen.x)));
    }
    REQUIRE(got.ensemble().out_of_fold().equal(whole.ensemble().out_of_fold()));
  }
}

}  // namespace fitting

int main(int argc, char** argv) {
  drover::init(argc, argv);
  if (argc == 3 && std::string_view(argv[1]) == "subject") return fitting::run_subject(argv[2]);
  return Catch::Session().run(argc, argv);
}
