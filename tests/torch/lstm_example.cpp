// The main example, run as a user runs it.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <random>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/arena.hpp>
#include <drover/os/descriptor.hpp>

#include "lstm_run.hpp"
#include "support/scratch.hpp"
#include "support/stored_folder.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinRel;
using drover::detail::concat;
using lstm_test::run;

template <class T>
void save(const std::filesystem::path& path, const std::vector<T>& values,
          const drover::shape& sizes) {
  drover::save_npy(path, drover::tensor_ref(values).reshape(sizes));
}

template <class T>
std::vector<T> load(const std::filesystem::path& path, const drover::shape& sizes) {
  const drover::shared_tensor array = drover::arena().load(path);
  REQUIRE(array.shape() == sizes);
  return {array.values<T>().begin(), array.values<T>().end()};
}

/// The root of the mean square of `a - b`, over the last `count` elements of each.
double rmse(std::span<const double> a, std::span<const double> b, std::size_t count) {
  double sum = 0;
  for (std::size_t i = 1; i <= count; ++i) sum += std::pow(a[a.size() - i] - b[b.size() - i], 2);
  return std::sqrt(sum / static_cast<double>(count));
}

}  // namespace

TEST_CASE("the generated series is learned, and the models are ranked") {
  const support::scratch dir;
  const run result(dir, "--models 3 --workers=2 --epochs 4 --save best.safetensors");
  INFO(result.output);
  REQUIRE(result.exit_code == 0);
  const auto losses = result.column(1);
  REQUIRE(losses.size() == 3);
  CHECK(std::ranges::is_sorted(losses));
  CHECK(losses.front() < 0.3);  // a constant guess gives about 1
  CHECK(drover::arena().load(dir / "best.safetensors", "lstm.weight_ih_l0").size(1) == 3);
}

TEST_CASE("a run in a named folder can be extended, but not with other options") {
  const support::scratch dir;
  CHECK(run(dir, "--models 1 --epochs 1 --dir here").exit_code == 0);
  const run extended(dir, "--models 2 --epochs 1 --dir here");
  CHECK_THAT(extended.output, ContainsSubstring("1 finished before"));
  CHECK(extended.column(1).size() == 2);
  CHECK_THAT(run(dir, "--models 2 --epochs 1 --repeats 2 --dir here").output,
             ContainsSubstring("holds a different sweep"));
}

TEST_CASE("more epochs in an old folder train on, to the weights of one long run") {
  const support::scratch dir;
  const std::string one = "--hidden 4 --lr 0.01 --epochs ";
  REQUIRE(run(dir, one + "2 --dir here").exit_code == 0);
  CHECK_THAT(run(dir, one + "3 --dir here --save longer").output,
             ContainsSubstring("trial 0 completed after 3 epochs"));
  REQUIRE(run(dir, one + "3 --save whole").exit_code == 0);
  CHECK((drover::detail::read_text(dir / "longer") == drover::detail::read_text(dir / "whole")));
  CHECK_THAT(run(dir, one + "2 --dir here").output, ContainsSubstring("have run 3 epochs already"));
  CHECK_THAT(run(dir, one + "1 --dir here").output, ContainsSubstring("began with 2 epochs"));
}

TEST_CASE("--save may name the folder's own link, and loses nothing") {
  const support::scratch dir;
  const std::string one = "--hidden 4 --lr 0.01 --dir a --epochs ";
  REQUIRE(run(dir, one + "1").exit_code == 0);
  REQUIRE(run(dir, one + "1 --save a/best.safetensors").exit_code == 0);
  const std::string saved = drover::detail::read_text(dir / "a/best.safetensors");
  CHECK_FALSE(
      drover::arena().load_all(dir / "a/trials/0/best.safetensors").metadata.contains("window"));
  CHECK(run(dir, one + "2").exit_code == 0);
  CHECK((drover::detail::read_text(dir / "a/best.safetensors") == saved));
  CHECK_THAT(run(dir, one + "2 --save a/trials/0/best.safetensors").output,
             ContainsSubstring("a trial's own file"));
}

TEST_CASE("a run that is stopped leaves an older file of --save alone") {
  const support::scratch dir;
  static_cast<void>(dir.write("model", "finished"));
  const run stopped(
      dir,
      "--hidden 4 --lr 0.01 --dir a --epochs 100000 --save model & "
      "until grep -qs '\"epochs\":2' a/journal/* || ! kill -0 $!; do sleep 0.02; done; "
      "kill $!; wait $!");
  CHECK(std::filesystem::exists(dir / "a/trials/0/best.safetensors"));
  CHECK((drover::detail::read_text(dir / "model") == "finished"));
}

TEST_CASE("a search chooses within the lists, and repeats show their spread") {
  const support::scratch dir;
  const std::string search = "--search tpe --hidden 3,9 --lr 0.01,0.02 --epochs 1 --models ";
  const run found(dir, search + "3");
  INFO(found.output);
  REQUIRE(found.column(5).size() == 3);
  for (const double hidden : found.column(5)) CHECK((hidden >= 3 && hidden <= 9));
  for (const double rate : found.column(7)) CHECK((rate > 0.01 && rate < 0.02));
  const run repeated(dir, search + "1 --repeats 2 --save best");
  CHECK(repeated.exit_code == 0);
  CHECK_THAT(repeated.output,
             ContainsSubstring("trial 1 completed") && ContainsSubstring("loss ±"));
}

TEST_CASE("folds give an ensemble, which forecasts several steps from an archive's arrays") {
  std::vector<double> series(400);
  for (int t = 0; double& value : series) value = 20 + std::sin(0.3 * t++);
  const support::scratch dir;
  const drover::tensor_ref values(series);
  drover::save_safetensors(dir / "d", {{"x", values}, {"load", values}});
  const run result(dir,
                   "--x d --y d:load --window 6 --forecast 3 --hidden 4,8 --lr 0.02 --folds 2 "
                   "--ensemble --save model");
  INFO(result.output);
  CHECK(result.metric_of("the ensemble") <= result.column(2).at(0) * 1.01);
  REQUIRE(run(dir, "--predict model --x d:load").exit_code == 0);
  const auto predicted = load<double>(dir / "predictions.npy", {395, 3});
  for (int step = 0; step != 3; ++step) {
    CHECK(std::abs(predicted[(394 * 3U) + static_cast<unsigned>(step)] - 20 -
                   std::sin(0.3 * (400 + step))) < 0.2);
  }
  CHECK_THAT(run(dir, "--x d --y d --window 6").output, ContainsSubstring("load"));
}

TEST_CASE("a search goes on until its time limit, which is no failure") {
  const support::scratch dir;
  const run result(
      dir, "--search tpe --hidden 2,4 --epochs 1000000 --workers 1 --time-limit 2 --dir here");
  CHECK_THAT(result.output,
             ContainsSubstring("reached its time limit") && !ContainsSubstring("again"));
  CHECK(result.exit_code == (result.column(0).empty() ? 1 : 0));
}

TEST_CASE("a lower precision learns nearly the same, and a folder keeps to one") {
  const support::scratch dir;
  const std::string one = "--models 1 --epochs 2 --save best.safetensors ";
  const auto saved = [&] {
    return std::hash<std::string>()(drover::detail::read_text(dir / "best.safetensors"));
  };
  const auto plain = run(dir, one).column(1);
  REQUIRE(plain.size() == 1);
  const std::size_t plain_weights = saved();
  for (const std::string precision : {"bfloat16", "float16"}) {
    const run lowered(dir, concat(one, "--precision ", precision, " --dir ", precision));
    INFO(lowered.output);
    REQUIRE(lowered.column(1).size() == 1);
    CHECK(saved() != plain_weights);
    CHECK_THAT(lowered.column(1)[0], WithinRel(plain[0], 0.2));
  }
  CHECK_THAT(run(dir, one + "--dir float16").output, ContainsSubstring("holds a different sweep"));
}

TEST_CASE("integer samples with a constant feature are regressed and classified") {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): repeatable
  std::vector<std::int16_t> x;
  std::vector<double> y;
  std::vector<std::int8_t> sorted_labels;
  for (int sample = 0; sample != 300; ++sample) {
    const int level = (sample / 100 * 1000) + static_cast<int>(random() % 200);
    const auto other = static_cast<std::int16_t>(random() % 100);
    for (int step = 0; step != 4; ++step)
      x.insert(x.end(), {static_cast<std::int16_t>(level), other, 7});
    y.insert(y.end(), {5e4 + (10.0 * other), -10.0 * other});
    sorted_labels.push_back(static_cast<std::int8_t>((sample / 100 * 2) - 1));
  }
  const support::scratch dir;
  save(dir / "x.npy", x, {300, 4, 3});
  save(dir / "y.npy", y, {300, 2});
  save(dir / "labels.npy", sorted_labels, {300});

  const run regression(dir, "--x x.npy --y y.npy --models 1 --save numbers");
  const run classification(dir, "--x x.npy --y labels.npy --models 1 --classify --save classes");
  INFO(regression.output << classification.output);
  CHECK(regression.column(2).at(0) < 100);  // Y's deviation is 290
  CHECK(classification.column(2).at(0) > 0.95);
  CHECK_THAT(regression.output, !ContainsSubstring("last value"));

  REQUIRE(run(dir, "--predict numbers --x x.npy").exit_code == 0);
  CHECK_THAT(rmse(load<double>(dir / "predictions.npy", {300, 2}), y, 120),
             WithinRel(regression.column(2).at(0), 1e-3));
  save(dir / "longer.npy", x, {150, 8, 3});
  CHECK_THAT(run(dir, "--predict numbers --x longer.npy").output,
             ContainsSubstring("the shape [4, 3]"));
  REQUIRE(run(dir, "--predict classes --x x.npy --out found.npy").exit_code == 0);
  const auto found = load<std::int64_t>(dir / "found.npy", {300});
  CHECK(std::inner_product(found.begin(), found.end(), sorted_labels.begin(), 0, std::plus(),
                           std::equal_to()) > 285);
}

TEST_CASE("one series predicts itself, even as a small signal on a large offset") {
  std::vector<double> series(600);
  for (int t = 0; double& value : series) value = 1e9 + std::sin(0.3 * t++);
  const support::scratch dir;
  save(dir / "x.npy", series, {600});
  const run result(dir, "--x x.npy --window 8 --models 1 --epochs 4");
  INFO(result.output);
  CHECK(result.column(2).at(0) < 0.1);
}

TEST_CASE("lists make the grid, and a folder does not take another cell for its own") {
  const support::scratch dir;
  const std::string lists = "--hidden 4,5 --layers 1,3 --lr 2e-2 --epochs 1 --dir here";
  const run result(dir, lists + " --cell gru --save best.safetensors");
  INFO(result.output);
  std::set<std::tuple<double, double, double>> trained;
  for (std::size_t i = 0; i != result.column(0).size(); ++i) {
    trained.emplace(result.column(5)[i], result.column(6)[i], result.column(7)[i]);
  }
  CHECK(trained == decltype(trained){{4, 1, 0.02}, {5, 1, 0.02}, {4, 3, 0.02}, {5, 3, 0.02}});
  const auto weights = drover::arena().load(dir / "best.safetensors", "gru.weight_hh_l0");
  CHECK(weights.size(0) == 3 * weights.size(1));
  CHECK_THAT(run(dir, lists).output, ContainsSubstring("holds a different sweep"));
  CHECK_THAT(run(dir, lists + " --cell lstm,gru").output, ContainsSubstring("4 finished before"));
}

TEST_CASE("a series is compared with its last value, and a saved model forecasts it") {
  std::vector<double> series(500);
  for (int t = 0; double& value : series) {
    value = 300 + (0.5 * t) + std::sin(0.3 * t);
    ++t;
  }
  const support::scratch dir;
  save(dir / "x.npy", series, {500});
  const run result(dir,
                   "--x x.npy --window 8 --horizon 3 --hidden 6 --lr 0.01 --layers 2 --cell gru "
                   "--epochs 2 --save model");
  INFO(result.output);
  REQUIRE_THAT(result.output, ContainsSubstring(" 100 later ones held out"));
  CHECK_THAT(result.metric_of("repeat the last value"),
             WithinRel(rmse(series, std::span(series).first(497), 100), 1e-3));
  CHECK_THAT(result.output, ContainsSubstring("which no model beats"));

  CHECK_THAT(run(dir, "--predict model --x x.npy").output,
             ContainsSubstring("predicts from row i + 10"));
  const auto predicted = load<double>(dir / "predictions.npy", {493});
  // The last three lie beyond the series.
  CHECK_THAT(rmse(std::span(predicted).first(490), series, 100),
             WithinRel(result.column(2).at(0), 1e-3));

  save(dir / "wide.npy", series, {250, 2});
  save(dir / "short.npy", std::vector<double>(7), {7});
  const auto complaint = [&](const std::string& rest) {
    return run(dir, "--predict model " + rest).output;
  };
  CHECK_THAT(complaint("--x wide.npy"),
             ContainsSubstring("the shape [8, 1], but those of input 1 have [8, 2]"));
  CHECK_THAT(complaint("--x short.npy"), ContainsSubstring("too few steps for one window of 8"));
  CHECK_THAT(complaint("--x x.npy --window 9"), ContainsSubstring("have [9, 1]"));
}

// The first release left this folder with one model finished and one stopped in mid-epoch, and
// saved the best one so far. X and Y are small whole numbers, so their scales are exact on any
// machine.
TEST_CASE("the first release's folder is continued, and its saved model predicts") {
  const support::stored_folder dir(__FILE__, "lstm_version_1");
  const run continued(dir, "--x x.npy --y y.npy --models 2 --epochs 12 --dir run");
  INFO(continued.output);
  REQUIRE(continued.exit_code == 0);
  CHECK(std::filesystem::exists(dir / "run/before-fit/trials/0/best.safetensors"));
  CHECK_THAT(continued.output, ContainsSubstring("trial 1 completed after 12 epochs"));
  CHECK(continued.column(2).at(1) < 0.05);  // it was 0.14 when it stopped
  CHECK_THAT(run(dir, "--x x.npy --y y.npy --models 2 --epochs 13 --dir run").output,
             ContainsSubstring("trial 0 completed after 13 epochs"));

  REQUIRE(run(dir, "--predict saved.safetensors --x x.npy").exit_code == 0);
  const auto y = load<std::int8_t>(dir / "y.npy", {400});
  CHECK(rmse(load<double>(dir / "predictions.npy", {400, 1}),
             std::vector<double>(y.begin(), y.end()), 400) < 0.1);
}

// One of its models had finished, and the other had stopped in its fourth epoch.
TEST_CASE("the second release's folders are continued from their weights") {
  const support::stored_folder dir(__FILE__, "lstm_version_2");
  const std::string stopped =
      "--x series.npy --window 6 --cell gru --hidden 2 --lr 0.02,0.01 --epochs 12 --dir stopped";
  CHECK_THAT(run(dir, stopped + " --horizon 2").output,
             ContainsSubstring("Give the data and the options"));
  const run continued(dir, stopped);
  INFO(continued.output);
  CHECK_THAT(continued.output, ContainsSubstring("182 samples for training and 46 held out") &&
                                   ContainsSubstring("trial 1 completed after 12 epochs"));
  CHECK_THAT(continued.column(1).at(0), WithinRel(0.026536, 1e-3));
  CHECK(continued.column(1).at(1) < 0.1);  // it was 0.131
  CHECK_THAT(run(dir, stopped).output, ContainsSubstring("2 finished before"));

  const std::string stacked =
      "--x x.npy --y labels.npy --classify --hidden 2 --lr 0.02,0.01 --dir stacked --epochs ";
  const auto before = run(dir, stacked + "2").column(1);
  REQUIRE(before.size() == 2);
  CHECK_THAT(before[0], WithinRel(0.47607, 1e-3));
  CHECK_THAT(before[1], WithinRel(0.67982, 1e-3));
  CHECK(run(dir, stacked + "4").column(1).at(0) < 0.4);

  const std::string exported =
      "--x x.npy --y y.npy --model net.pt2 --lr 0.02 --dir exported --epochs ";
  CHECK_THAT(run(dir, exported + "2").column(1).at(0), WithinRel(24.837, 1e-3));
  CHECK(run(dir, exported + "4").column(1).at(0) < 24);
}

TEST_CASE("the second release's saved models predict as they did") {
  const support::stored_folder dir(__FILE__, "lstm_version_2");
  const auto predicted = [&](const std::string& rest) {
    const run result(dir, "--predict " + rest);
    INFO(result.output);
    REQUIRE(result.exit_code == 0);
    return drover::arena().load(dir / "predictions.npy");
  };
  const auto labels = drover::arena().load(dir / "classes.predicted.npy");
  const auto found = predicted("classes.safetensors --x x.npy");
  CHECK(std::ranges::equal(found.values<std::int64_t>(), labels.values<std::int64_t>()));
  const auto wanted = drover::arena().load(dir / "series.predicted.npy");
  const auto got = predicted("series.safetensors --x series.npy");
  REQUIRE(got.shape() == wanted.shape());
  CHECK(rmse(got.values<double>(), wanted.values<double>(), got.values<double>().size()) < 1e-4);
  CHECK_THAT(run(dir, "--predict net.safetensors --x x.npy").output,
             ContainsSubstring("add --model"));
  CHECK(predicted("net.safetensors --x x.npy --model net.pt2").size(0) == labels.size(0));
}

TEST_CASE("a mistake in the files or the arguments is explained") {
  const support::scratch dir;
  std::vector<float> cells(240, 0.5F);
  save(dir / "x3.npy", cells, {20, 4, 3});
  save(dir / "x2.npy", cells, {20, 12});
  save(dir / "long.npy", cells, {240});
  cells[(7 * 12) + 5] = std::numeric_limits<float>::quiet_NaN();
  save(dir / "nan.npy", cells, {20, 4, 3});
  dir.write("x.csv", "1,2\n");

  const auto [arguments, explanation] = GENERATE(values<std::pair<const char*, const char*>>({
      {"--precision half", "half not in {float32,bfloat16,float16}"},
      {"--x nan.npy --y x2.npy", "sample 7 has nan at [1, 2]"},
      {"--x x3.npy --y long.npy", "one row for each sample"},
      {"--x x2.npy --y x2.npy", "add --window"},
      {"--x x3.npy --y x2.npy --window 2", "leave out --window"},
      {"--x x2.npy --window 30", "too short"},
      {"--x long.npy --window 2 --classify", "labels are whole numbers"},
      {"--x x.csv --y x2.npy", "read_csv"},
      {"--x x3.npy --y x2.npy --save x2.npy", "would overwrite"},
      {"--x x3.npy", "needs --y"},
      {"--hidden 8,0", "--hidden: it needs a whole number"},
      {"--lr 0.1,nan", "above 0"},
      {"--hidden 4,8 --lr 0.1,0.2 --models 3", "only 3 of the 4"},
      {"--search best", "{grid,tpe}"},
      {"--cell rnn", "{lstm,gru}"},
      {"--predict x2.npy --x x3.npy", "is not a model from --save"},
      {"--predict x2.npy --x x3.npy --out x3.npy", "would overwrite"},
      {"--predict x2.npy --x x3.npy --epochs 2", "does not go with --predict"},
      {"--epochs 2x", "whole number"},
      {"--epoch 2", "not expected"},
  }));
  const run result(dir, arguments);
  CHECK(result.exit_code == 1);
  CHECK_THAT(result.output, ContainsSubstring(explanation));
}
