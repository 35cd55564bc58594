// results.csv and the summary.

#include <string>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/sweep/detail/report/summary.hpp>
#include <drover/sweep/detail/report/table.hpp>

#include "made_up.hpp"

namespace tables {
namespace {

using namespace made_up;
using Catch::Matchers::ContainsSubstring;

struct tuned {
  std::variant<sgd, adam> opt{};
  int epochs = 0;
  int spread = 0;
};

template <class Config>
std::string csv_of(const history& known) {
  return results_csv(results_table(known, names_of_sweep<Config>()));
}

TEST_CASE("a row has named fields, each metric at the best epoch, and the reason for a stop") {
  history known({.metric = "loss"});
  known.apply(trial_record{.trial = 0, .config = encode(tuned{sgd{0.9}, 5, 6})});
  known.apply(trial_record{.trial = 1, .config = encode(tuned{adam{0.5}, 7, 8})});
  whole_attempt{0, {{"loss", {3, 1, 2}}, {"acc", {0.1, 0.2, 0.3}}}, outcome::pruned}.apply_to(
      known);
  whole_attempt{1, {{"loss", {4}}}, outcome::pruned}.apply_to(known);
  known.apply(verdict_record{.trial = 0, .epochs = 3, .stop = "patience"});
  known.apply(verdict_record{.trial = 1, .epochs = 1, .stop = "asha"});
  CHECK(csv_of<tuned>(known) ==
        "rank,trial,status,score,opt,opt.weight_decay,opt.momentum,config.epochs,spread,"
        "last loss,last acc,acc at best,best epoch,stopped by,epochs,attempts,seconds,error\n"
        "1,0,completed,1.0,sgd,,0.9,5,6,2.0,0.3,0.2,2,patience,3,1,3.0,\n"
        "2,1,pruned,4.0,adam,0.5,,7,8,4.0,,,1,asha,1,1,1.0,\n");
  CHECK(summarise(known, "runs", names_of<tuned>()) ==
        "2 trials: 1 completed (1 by patience), 1 pruned (1 by asha).\n"
        "Best: trial 0 (opt=sgd opt.momentum=0.9 epochs=5 spread=6) with loss 1 at epoch 2.\n");
}

TEST_CASE("a config's repeats are one row, with their mean, their spread and each one's score") {
  history known({.metric = "loss"});
  known.apply(trial_record{.trial = 0, .config = 10, .repeats = 3});
  known.apply(trial_record{.trial = 3, .config = 20, .repeats = 3});
  whole_attempt{0, {{"loss", {1, 5}}, {"acc", {3, 0}}}}.apply_to(known);
  whole_attempt{1, {{"loss", {5, 2}}, {"acc", {0, 6}}}}.apply_to(known);
  whole_attempt{2, {{"loss", {3, 5}}, {"acc", {9, 0}}}}.apply_to(known);
  whole_attempt{3, {{"loss", {0.5}}}}.apply_to(known);
  whole_attempt{.trial = 4, .metrics = {{"loss", {}}}, .ending = outcome::failed, .error = "oops"}
      .apply_to(known);
  CHECK(csv_of<int>(known) ==
        "rank,trial,status,score,score spread,config,last loss,last acc,acc at best,best epoch,"
        "repeat scores,stopped by,epochs,attempts,seconds,error\n"
        "1,0,completed,2.0,1.0,10,4.0,2.0,6.0,1.3333333333333333,\"[1.0,2.0,3.0]\",,2,3,6.0,\n"
        "2,3,failed,,,20,,,,,\"[0.5,null,null]\",,0,2,1.0,oops\n");
  CHECK_THAT(summarise(known, "runs"),
             ContainsSubstring("2 configs in 6 trials: 1 completed, 1 failed.") &&
                 ContainsSubstring("with loss 2 +/- 1, the mean of 1, 2, 3.") &&
                 ContainsSubstring("Trial 4 failed; see runs/logs/4.log: oops"));
}

TEST_CASE("a fork shows its parent, and the best one the settings that changed on the way") {
  history known({.metric = "loss"});
  known.apply(trial_record{.trial = 0, .config = encode(tuned{sgd{0.9}, 5, 6})});
  whole_attempt{0, {{"loss", {3, 2}}}}.apply_to(known);
  const trial_record fork{
      .trial = 1, .config = encode(tuned{sgd{0.8}, 5, 6}), .parent = 0, .from_epoch = 1};
  known.apply(generation_record{.next = 2, .forks = {fork}});
  whole_attempt{1, {{"loss", {3, 1}}}}.apply_to(known);
  CHECK_THAT(csv_of<tuned>(known),
             ContainsSubstring("best epoch,forked from,forked after,") &&
                 ContainsSubstring("1,1,completed,1.0,sgd,0.8,5,6,1.0,2,0,1,"));
  CHECK_THAT(summarise(known, "runs", names_of<tuned>()),
             ContainsSubstring("It is a fork of trial 0. Its schedule:\n"
                               "  from epoch 1: opt=sgd opt.momentum=0.9 epochs=5 spread=6\n"
                               "  from epoch 2: opt.momentum=0.8\n"));
}

}  // namespace
}  // namespace tables
