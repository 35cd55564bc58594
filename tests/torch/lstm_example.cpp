// The main example, run as a user runs it.

#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/arena.hpp>

#include "support/scratch.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;
using drover::detail::concat;
using drover::detail::split;

struct run {
  run(const support::scratch& dir, const std::string& arguments) {
    const std::string command =
        concat("cd '", dir.path().native(), "' && '" LSTM_PROGRAM "' ", arguments, " >output 2>&1");
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
    exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    output = drover::detail::read_text(dir / "output");
  }

  /// A column of the table: 5 is the loss, and 6 the RMSE or accuracy.
  [[nodiscard]] std::vector<double> column(std::size_t index) const {
    std::vector<double> values;
    for (const auto line : split(output, "\n")) {
      const auto words = split(line, " ");
      if (words.size() == 8 && words[0] == std::to_string(values.size() + 1)) {
        values.push_back(std::stod(std::string(words[index])));
      }
    }
    return values;
  }

  int exit_code = 0;
  std::string output;
};

template <class T>
void save(const std::filesystem::path& path, const std::vector<T>& values,
          const drover::shape& sizes) {
  drover::save_npy(path, drover::tensor_ref(values).reshape(sizes));
}

}  // namespace

TEST_CASE("the generated series is learned, and the models are ranked") {
  const support::scratch dir;
  const run result(dir, "--models 3 --workers=2 --epochs 4 --save best.safetensors");
  INFO(result.output);
  REQUIRE(result.exit_code == 0);
  const auto losses = result.column(5);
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
  CHECK(extended.column(5).size() == 2);
  CHECK_THAT(run(dir, "--models 2 --epochs 2 --dir here").output,
             ContainsSubstring("holds a different sweep"));
}

TEST_CASE("integer samples with a constant feature are regressed and classified") {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): repeatable
  std::vector<std::int16_t> x;
  std::vector<double> y;
  std::vector<std::uint8_t> sorted_labels;
  for (int sample = 0; sample != 300; ++sample) {
    const int level = (sample / 100 * 1000) + static_cast<int>(random() % 200);
    const auto other = static_cast<std::int16_t>(random() % 100);
    for (int step = 0; step != 4; ++step)
      x.insert(x.end(), {static_cast<std::int16_t>(level), other, 7});
    y.insert(y.end(), {5e4 + (10.0 * other), -10.0 * other});
    sorted_labels.push_back(static_cast<std::uint8_t>(sample / 100));
  }
  const support::scratch dir;
  save(dir / "x.npy", x, {300, 4, 3});
  save(dir / "y.npy", y, {300, 2});
  save(dir / "labels.npy", sorted_labels, {300});

  const run regression(dir, "--x x.npy --y y.npy --models 1");
  const run classification(dir, "--x x.npy --y labels.npy --models 1 --classify");
  INFO(regression.output << classification.output);
  CHECK(regression.column(6).at(0) < 100);  // Y's deviation is 290
  CHECK(classification.column(6).at(0) > 0.95);
}

TEST_CASE("one series predicts itself, even as a small signal on a large offset") {
  std::vector<double> series(600);
  for (int t = 0; double& value : series) value = 1e9 + std::sin(0.3 * t++);
  const support::scratch dir;
  save(dir / "x.npy", series, {600});
  const run result(dir, "--x x.npy --window 8 --models 1 --epochs 4");
  INFO(result.output);
  CHECK(result.column(6).at(0) < 0.1);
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
      {"--x nan.npy --y x2.npy", "X[7, 1, 2] is nan"},
      {"--x x3.npy --y long.npy", "must be [20] or [20, outputs]"},
      {"--x x2.npy --y x2.npy", "add --window"},
      {"--x x3.npy --y x2.npy --window 2", "leave out --window"},
      {"--x x2.npy --window 30", "too short"},
      {"--x long.npy --window 2 --classify", "Y[0] is 0.5"},
      {"--x x.csv --y x2.npy", "read_csv"},
      {"--x x3.npy --y x2.npy --save x2.npy", "would overwrite"},
      {"--x x3.npy", "needs --y"},
      {"--epochs 2x", "whole number"},
      {"--epoch 2", "\"--epoch\" is unknown"},
  }));
  const run result(dir, arguments);
  CHECK(result.exit_code == 1);
  CHECK_THAT(result.output, ContainsSubstring(explanation));
}
