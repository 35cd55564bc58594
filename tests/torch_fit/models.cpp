// What a fit learns, and the models that it gives.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include <catch2/catch_approx.hpp>

#include "subject.hpp"
#include "support/python.hpp"

namespace fitting {
namespace {

using Catch::Approx;

/// Leaves a model, some inputs and its predictions for check_python.py.
void leave_for_python(const fs::path& dir, const std::string& name,
                      const drover::fitted_model& model, const std::vector<Tensor>& inputs) {
  model.save(dir / (name + ".model"));
  drover::tensor_dict facts{
      {"wanted", model.labels().numel() > 0 ? model.probabilities(inputs) : model.predict(inputs)}};
  for (const Tensor& each : inputs) facts[concat('x', facts.size())] = each;
  drover::save_state_dict(dir / (name + ".facts"), facts);
}

drover::learner edited(config c, const drover::fit_context& data) {
  c.quirk.clear();
  return make(c, data);
}

}  // namespace

TEST_CASE(
    "a model predicts in the data's units, and its score is that of its held-out predictions") {
  const support::scratch dir;
  const table data;
  const auto folds = divided({data.x, data.y});
  const results got = fit({{.loss = GENERATE("mse", "mae", "huber")}}, folds, in(dir.path()));
  const drover::fitted_model model = got.model();
  const table unseen(100, 2);
  CHECK(rmse(model.predict(unseen.x), unseen.y) < 15);

  double mean = 0;
  for (int fold = 0; fold != 3; ++fold) {
    const Tensor rows = torch::tensor(folds.validation(fold));
    mean += rmse(model.out_of_fold().take(rows), data.y.take(rows)) / 3;
  }
  CHECK(got[0].metrics.at("val_rmse").rbegin()->second == Approx(mean));
  CHECK(model.metrics().at("val_loss") == Approx(*got[0].score).epsilon(1e-4));
  CHECK(got.baselines().at("a constant guess").at("val_rmse") == Approx(141).epsilon(0.15));
  CHECK_THAT(got.summary(),
             ContainsSubstring("It is compiled") && ContainsSubstring("Baselines: a constant"));
}

TEST_CASE("a fold's model is the same whatever it holds out") {
  const support::scratch dir;
  const table data;
  const auto folds = divided({data.x, data.y});
  const Tensor rows = torch::tensor(folds.validation(1));
  const auto weights_for = [&](const char* name, const Tensor& x, const Tensor& y) {
    return drover::read_state_dict(
        fit({{.dropout = 0.1, .epochs = 1}}, divided({x, y}), in(dir / name))[0].best_model);
  };
  const auto plain = weights_for("a", data.x, data.y);
  const auto spoilt =
      weights_for("b", data.x.index_fill(0, rows, 7), data.y.index_fill(0, rows, -7));
  REQUIRE(plain.contains("1/x_mean"));
  for (const auto& [name, tensor] : plain) {
    if (!name.starts_with("drover/"))
      CHECK(tensor.equal(spoilt.at(name)) == name.starts_with("1/"));
  }
}

TEST_CASE("labels may be any whole numbers, and AUC can rank the configs") {
  const support::scratch dir;
  const table data;
  const Tensor labels = torch::where(data.signal > 0.5, 1, -1);
  drover::sweep_options options = in(dir.path());
  options.maximize = "val_auc";
  const results got = fit({{.loss = "classes", .lr = 0},
                           {.loss = "classes"},
                           {.loss = "classes", .outputs = 1},
                           {.loss = "binary"}},
                          divided({data.x, labels}, {.folds = 1}), options);
  CHECK(got[3].config.lr == 0);
  for (std::size_t rank = 0; rank != 3; ++rank)
    CHECK(share_of(got.model(rank).predict(data.x) == labels) > 0.9);
  CHECK(got.ensemble().labels().equal(torch::tensor({-1, 1})));

  const Tensor chances = got.model(3).out_of_fold().select(1, 1);
  const Tensor positive = chances.masked_select((labels == 1) & ~chances.isnan());
  const Tensor negative = chances.masked_select((labels == -1) & ~chances.isnan());
  CHECK(positive.numel() + negative.numel() == 48);
  CHECK(*got[3].score == Approx(share_of(positive.unsqueeze(1) > negative)));
}

TEST_CASE("quantiles cover their shares of the targets") {
  const support::scratch dir;
  const table data(1500);
  const Tensor y = data.y + (50 * torch::randn({1500}));
  const auto model =
      fit({{.loss = "quantile", .batch_size = 64, .schedule = drover::schedule_kind::cosine}},
          divided({data.x, y}), in(dir.path()))
          .model();
  const Tensor below = (y.unsqueeze(1) < model.out_of_fold()).mean(0, false, torch::kFloat64);
  CHECK(rmse(below, torch::tensor({0.1, 0.5, 0.9})) < 0.03);
  CHECK(model.metrics().at("val_rmse") == Approx(50).epsilon(0.1));
}

TEST_CASE("quantiles never cross, and a metric sets each beside its own target") {
  const support::scratch dir;
  const table data;
  drover::sweep_options options = in(dir.path());
  options.minimize = "worst";
  const Tensor y = data.y.unsqueeze(1);
  const results got = fit({{.loss = "quantile", .lr = 0, .epochs = 1}},
                          divided({data.x, y}, {.folds = 1}), options);
  const Tensor held_out = got.model().out_of_fold();
  CHECK(*got[0].score ==
        Approx((held_out - y.unsqueeze(2)).abs().nan_to_num().max().item<double>()));
  CHECK(held_out.nan_to_num().diff().min().item<double>() >= 0);
  CHECK(got.model().predict(data.x).diff().min().item<double>() >= 0);
}

TEST_CASE("a loss and a metric of one's own take the targets as they are") {
  const support::scratch dir;
  const table data;
  drover::sweep_options options = in(dir.path());
  options.minimize = "worst";
  const results got = fit({{.loss = "own"}}, divided({data.x, data.signal}, {.folds = 1}), options);
  CHECK(*got[0].score ==
        Approx((got.model().out_of_fold() - data.signal).abs().nan_to_num().max().item<double>()));
  CHECK(*got[0].score < 1);
}

TEST_CASE("codes reach their embedding unscaled, as an input or as a column") {
  const support::scratch dir;
  const table data;
  const Tensor codes = torch::randint(5, {240}, torch::kUInt8);
  const Tensor y = data.y + (300 * (codes % 2).to(torch::kFloat64));
  std::vector<Tensor> inputs{data.x, codes};
  if (GENERATE(false, true)) inputs = {torch::cat({data.x, codes.unsqueeze(1)}, 1)};
  std::vector<Tensor> columns = inputs;
  columns.push_back(y);
  const auto model = fit({{.epochs = 20, .codes = 5}}, divided(columns), in(dir.path())).model();
  CHECK(rmse(model.predict(inputs), y) < 30);
}

TEST_CASE("a column that is constant but for rounding does no harm when it changes a little") {
  const support::scratch dir;
  const table data;
  const Tensor flat =
      torch::where(torch::rand({240, 1}) < 0.5, torch::full({}, 0.3, torch::kFloat64), 0.1 + 0.2);
  const auto model =
      fit({{}}, divided({torch::cat({data.x, flat}, 1), data.y}), in(dir.path())).model();
  CHECK(rmse(model.predict(torch::cat({data.x, flat + 0.001}, 1)), data.y) < 15);
}

TEST_CASE(
    "windows of white noise that were cut beforehand are classified no better than by chance") {
  const support::scratch dir;
  torch::manual_seed(1);
  const Tensor x = torch::randn({1222, 4}).unfold(0, 23, 1).contiguous();
  const Tensor labels = torch::arange(1200).floor_divide(25) % 2;
  const auto model = fit({{.loss = "classes", .width = 32, .batch_size = 64}}, divided({x, labels}),
                         in(dir.path()))
                         .model();
  CHECK(model.metrics().at("val_accuracy") < 0.65);
}

TEST_CASE("a series gets the model of its last fold, whose window may be searched") {
  const support::scratch dir;
  const Tensor series = 50 + (torch::arange(600, torch::kFloat64) * 0.4).sin();
  const auto source =
      drover::windows(drover::to_shared({}, series), {.length = 8, .target_length = 3});
  const auto folds = drover::cross_validation(source, {.folds = 3});
  const results got = fit({{.window = 1}, {.window = 4}}, folds, in(dir.path()));
  CHECK(got[0].config.window == 4);
  CHECK(*got[0].score < got.baselines().at("repeat the last value").at("val_loss") / 20);
  CHECK(got.model(0).out_of_fold().isnan().equal(got.model(1).out_of_fold().isnan()));
  const Tensor last = torch::tensor(folds.validation(2));
  CHECK(rmse(got.model().predict(source).index_select(0, last),
             got.model().out_of_fold().index_select(0, last)) < 1e-5);
}

TEST_CASE(
    "an ensemble beats its best member, and predicts alike from the folder, a file and Python") {
  const support::scratch dir;
  const table data;
  const Tensor y = data.y + (100 * data.unit.select(1, 2).abs()) + (30 * torch::randn({240}));
  std::vector<config> configs{{.lr = 0}};
  for (const int width : {4, 8, 16, 32})
    configs.push_back({.lr = 0.05, .width = width, .dropout = 0.1});
  drover::sweep_options options = in(dir / "run");
  options.repeats = GENERATE(1, 2);
  const results got = fit(configs, divided({data.x, y}), options);
  const drover::fitted_model ensemble = got.ensemble();
  CHECK(ensemble.metrics().at("val_loss") < got.model().metrics().at("val_loss"));
  CHECK_THAT(ensemble.describe(), !ContainsSubstring("lr=0.0 "));

  const Tensor wanted = ensemble.predict(data.x);
  const Tensor draw = (torch::manual_seed(5), torch::rand({3}));
  torch::manual_seed(5);
  fs::rename(dir / "run", dir / "moved");
  CHECK(drover::read_fit<make>(dir / "moved").ensemble().predict(data.x).equal(wanted));
  CHECK(torch::rand({3}).equal(draw));
  ensemble.save(dir / "file");
  CHECK(drover::load_model<make>(dir / "file").predict(data.x).equal(wanted));
  if (options.repeats > 1) return;

  leave_for_python(dir.path(), "numbers", ensemble, {data.x});
  const Tensor codes = torch::randint(5, {240});
  const auto add = [&](const char* name, const config& c, std::vector<Tensor> columns) {
    const auto model = fit({c}, divided(columns), in(dir / name)).model();
    columns.pop_back();
    leave_for_python(dir.path(), name, model, columns);
  };
  add("classes", {.loss = "classes", .epochs = 1, .codes = 5}, {data.x, codes, (3 * codes) - 2});
  add("binary", {.loss = "binary", .epochs = 1}, {data.x, codes % 2});
  add("quantiles", {.loss = "quantile", .epochs = 1, .window = 2},
      {data.x.unfold(0, 5, 1).transpose(1, 2), data.x.slice(0, 4)});
  support::run_python({"-B", SUITE_FOLDER "/check_python.py", dir.path()});
}

TEST_CASE("a refit trains on all the samples, once") {
  const support::scratch dir;
  const table data;
  const auto folds = divided({data.x, data.y});
  const results got = fit({{}}, folds, in(dir.path()));
  const drover::fitted_model whole = drover::refit<make>(pool(), got.best(), folds);
  CHECK(rmse(whole.predict(data.x), data.y) < 15);
  whole.save(dir / "whole");
  CHECK(rmse(drover::read_state_dict(dir / "whole").at("y_mean"), data.y.mean().view({1})) < 1e-6);
  CHECK(
      drover::refit<make>(pool(), got.best(), folds).predict(data.x).equal(whole.predict(data.x)));
  const auto moved = drover::refit<make>(pool(), got.best(), divided({data.x, data.y + 1000}));
  CHECK(rmse(moved.predict(data.x), data.y + 1000) < 15);
  CHECK_THROWS_WITH(whole.out_of_fold(), ContainsSubstring("no held-out predictions"));
}

TEST_CASE("a model is rebuilt as it was trained, or refused") {
  const support::scratch dir;
  const table data;
  const auto folds = divided({data.x, data.y});
  const auto model = fit({{.quirk = "unregistered"}}, folds, in(dir / "run")).model();
  CHECK(rmse(model.predict(data.x), data.y) < 60);
  model.save(dir / "file");
  CHECK_THROWS_WITH(drover::load_model<edited>(dir / "file"), ContainsSubstring("other outputs"));
  CHECK_THROWS_WITH(drover::read_fit<edited>(dir / "run").ensemble(),
                    ContainsSubstring("other outputs"));
  CHECK_THAT(try_to_fit({{.quirk = "shared"}}, folds, in(dir / "shared"))[0].error,
             ContainsSubstring("same parameter only."));
}

TEST_CASE("a model that squeezes its outputs takes a lone last sample") {
  const support::scratch dir;
  const table data(195);  // each fold holds out a batch of 64, and one more
  const auto model =
      fit({{.quirk = "squeezes"}}, divided({data.x, data.y}), in(dir.path())).model();
  CHECK(rmse(model.predict(data.x.slice(0, 0, 1)), data.y.slice(0, 0, 1)) < 30);
}

TEST_CASE("losses of one's own that differ do not rank the configs") {
  const support::scratch dir;
  const table data;
  const auto folds = divided({data.x, data.y / 1000});
  std::vector<config> configs{{.loss = "tilted", .epochs = 1},
                              {.loss = "tilted", .lr = 0, .epochs = 1}};
  fit(configs, folds, in(dir.path()));
  configs.push_back({.loss = "tilted", .width = 1, .epochs = 1});
  CHECK_THAT(try_to_fit(configs, folds, in(dir.path()))[2].error,
             ContainsSubstring("cannot rank them"));
}

TEST_CASE("R squared leaves out a target that is constant") {
  const support::scratch dir;
  const table data;
  const auto folds = divided({data.x, torch::stack({data.y, data.y * 0}, 1)});
  CHECK(fit({{}}, folds, in(dir.path())).model().metrics().at("val_r2") > 0.95);
}

TEST_CASE("a mistake in a model, its options or its inputs is explained") {
  const support::scratch dir;
  const table data;
  const auto folds = divided({data.x, data.y});
  auto ask = [&, count = 0](const config& c, const std::string& metric = "") mutable {
    drover::sweep_options options = in(dir / concat(++count));
    options.minimize = metric;
    return try_to_fit({c}, folds, options)[0].error;
  };
  CHECK_THAT(ask({.outputs = 2}), ContainsSubstring("gives [2] for each sample"));
  CHECK_THAT(ask({.loss = "classes", .outputs = 2}), ContainsSubstring("whole numbers"));
  CHECK_THAT(ask({.loss = "binary"}), ContainsSubstring("from 0 to 1"));
  CHECK_THAT(ask({.window = 4}), ContainsSubstring("window of 4 steps"));
  CHECK_THAT(ask({.epochs = 0}), ContainsSubstring("1 or more epochs"));
  CHECK_THAT(ask({}, "loss"), ContainsSubstring("It has val_loss, val_rmse"));
  CHECK_THROWS_WITH(ask({}, "val_r2"), ContainsSubstring("name it in maximize"));

  const drover::fitted_model model = fit({{.epochs = 1}}, folds, in(dir / "good")).model();
  CHECK_THAT(
      try_to_fit({{.epochs = 1}, {.loss = "mae", .epochs = 1}}, folds, in(dir / "good"))[1].error,
      ContainsSubstring("cannot rank them"));
  CHECK_THROWS_WITH(model.predict(data.x.t()), ContainsSubstring("samples of the shape [3]"));
  CHECK_THROWS_WITH(model.predict(data.x, data.y), ContainsSubstring("1 input(s), not 2"));
  CHECK_THROWS_WITH(model.predict(data.x.index_fill(0, torch::tensor({9}), NAN)),
                    ContainsSubstring("sample 9 has a NaN"));
  CHECK_THROWS_WITH(model.probabilities(data.x), ContainsSubstring("no classes"));
  drover::save_state_dict(dir / "plain", {{"x", data.x}});
  CHECK_THROWS_WITH(drover::load_model<make>(dir / "plain"), ContainsSubstring("load_weights"));
}

}  // namespace fitting
