// Training programs that are drawn from a seed, stopped and killed at random moments, and compared
// with their unbroken runs bit for bit.

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <torch/torch.h>

#include <drover/nn.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "support/catch_after_torch.hpp"
#include "support/rounds.hpp"
#include "support/scratch.hpp"

namespace random_programs {

// NOLINTBEGIN(misc-use-internal-linkage): fields have names only in a type with linkage

/// What a program does besides plain training.
enum habit : std::uint8_t {
  unfreezes,
  changes_options,
  adds_group,
  loose_tensors,
  shared_tensors,
  sparse_embedding,
  keeps_gradients,
  schedules_first,
  replaces_reports,
  leaves_early,
  returns_score,
  raises_dropout,
  two_phases,
  draws_between,
  leaves_anchor,
  stops_mid_epoch,  ///< or else it keeps a sum in a local variable
  saves_first,
  forgets_warm_up,
  habit_count
};

struct program {
  int optimiser = 0;
  unsigned habits = 0;
  int when = 2;  ///< the epoch in which things change

  [[nodiscard]] bool does(habit which) const { return (habits >> which & 1U) != 0; }
};

struct extras {
  std::vector<torch::Tensor> learnt;
  std::map<std::string, std::optional<torch::Tensor>> others;
};
// NOLINTEND(misc-use-internal-linkage)

namespace {

namespace optim = torch::optim;
constexpr int epochs = 6;
constexpr int first_epochs = 4;
constexpr int optimiser_count = 8;

struct network : torch::nn::Module {
  torch::nn::Embedding table = register_module(
      "table", torch::nn::Embedding(torch::nn::EmbeddingOptions(5, 4).sparse(true)));
  torch::nn::Linear body = register_module("body", torch::nn::Linear(4, 6));
  torch::nn::Dropout dropout = register_module("dropout", torch::nn::Dropout(0.1));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(6, 1));

  torch::Tensor forward(const torch::Tensor& x) {
    const torch::Tensor rows = (x.select(1, 0).abs() * 4.9).to(torch::kInt64);
    return head(dropout(body(x + table(rows)).tanh()));
  }
};

torch::Tensor inputs() { return torch::arange(24 * 4, torch::kFloat32).sin().view({24, 4}); }

double evaluate(network& net) {
  const torch::NoGradGuard no_grad;
  net.eval();
  const auto loss = torch::mse_loss(net.forward(inputs()), inputs().sum(1, true)).item<double>();
  net.train();
  return loss;
}

std::unique_ptr<optim::Optimizer> optimiser_of(int kind,
                                               const std::vector<torch::Tensor>& weights) {
  switch (kind) {
    case 0:
      return std::make_unique<optim::SGD>(weights, optim::SGDOptions(0.05).momentum(0.9));
    case 1:
      return std::make_unique<drover::optim::SGD>(weights, optim::SGDOptions(0.05).momentum(0.9));
    case 2:
      return std::make_unique<optim::Adagrad>(weights, 0.1);
    case 3:
      return std::make_unique<optim::Adam>(weights, 0.05);
    case 4:
      return std::make_unique<drover::optim::Adam>(weights, 0.05);
    case 5:
      return std::make_unique<drover::optim::AdamW>(weights, 0.05);
    case 6:
      return std::make_unique<optim::RMSprop>(weights, 0.01);
    default:
      return std::make_unique<optim::LBFGS>(weights, optim::LBFGSOptions(0.05).max_iter(2));
  }
}

void change_options(optim::OptimizerOptions& options) {
  if (auto* o = dynamic_cast<optim::SGDOptions*>(&options)) o->momentum(o->momentum() / 2);
  if (auto* o = dynamic_cast<optim::AdagradOptions*>(&options)) o->lr_decay(0.1);
  if (auto* o = dynamic_cast<optim::AdamOptions*>(&options)) o->betas({0.5, 0.9});
  if (auto* o = dynamic_cast<optim::AdamWOptions*>(&options)) o->weight_decay(0.3);
  if (auto* o = dynamic_cast<optim::RMSpropOptions*>(&options)) o->alpha(0.5);
  if (auto* o = dynamic_cast<optim::LBFGSOptions*>(&options)) o->max_iter(3);
}

/// Ends the first attempts at a trial: by SIGTERM or SIGKILL after some step, or by SIGKILL a
/// little later, which may be within a report or a save.
class saboteur {
 public:
  explicit saboteur(const drover::trial& trial) {
    if (std::getenv("SABOTAGE") == nullptr) return;
    std::int64_t attempt = 0;
    while (!std::filesystem::create_directory(trial.dir() / std::to_string(++attempt))) {
    }
    random_ = drover::generator(trial.seed()).fork(attempt);
    if (attempt <= 3) steps_left_ = 1 + random_.below(9);
  }
  saboteur(const saboteur&) = delete;
  saboteur& operator=(const saboteur&) = delete;
  ~saboteur() { ::ualarm(0, 0); }

  void step() {
    if (--steps_left_ != 0) return;
    const std::int64_t how = random_.below(3);
    if (how < 2) std::raise(how == 0 ? SIGTERM : SIGKILL);
    if (how < 2) return;
    std::signal(SIGALRM, [](int) { std::raise(SIGKILL); });
    ::ualarm(static_cast<useconds_t>(1 + random_.below(10'000)), 0);
  }

 private:
  drover::generator random_{0};
  std::int64_t steps_left_ = -1;
};

class training {
 public:
  explicit training(const program& chosen) : p_(chosen) {
    std::vector<torch::Tensor> weights = net.head->parameters();
    if (!adds_a_group()) weights.push_back(net.body->weight);
    if (p_.does(sparse_embedding) && p_.optimiser <= 2) weights.push_back(net.table->weight);
    if (p_.does(unfreezes)) net.body->weight.set_requires_grad(false);
    if (p_.does(loose_tensors)) {
      loose.learnt = {torch::ones({4}, torch::requires_grad()),
                      torch::zeros({}, torch::requires_grad())};
      weights.insert(weights.end(), loose.learnt.begin(), loose.learnt.end());
    }
    if (p_.does(shared_tensors)) loose.others["bias"] = net.head->bias.detach();
    if (p_.does(leaves_anchor)) loose.others["drift"] = anchor_.detach();
    optimiser = optimiser_of(p_.optimiser, weights);
  }

  void change() {
    if (p_.does(unfreezes)) net.body->weight.set_requires_grad(true);
    if (p_.does(changes_options)) change_options(optimiser->param_groups()[0].options());
    if (p_.does(raises_dropout)) net.dropout->options.p(0.4);
    if (adds_a_group()) {
      loose.others["late"] = torch::rand({4}).requires_grad_();
      optimiser->add_param_group(
          optim::OptimizerParamGroup({net.body->weight, *loose.others["late"]}));
    }
    if (p_.does(shared_tensors)) {
      loose.others["all"] = torch::rand({3, 8}).t();
      loose.others["part"] = loose.others["all"]->slice(0, 2, 6).select(1, 1);
      loose.others["wide"] = loose.others["part"]->expand({2, 4});
      loose.others["weight"] = net.head->weight[0];
    }
  }

  void step(const torch::Tensor& x) {
    const auto closure = [&] {
      optimiser->zero_grad(/*set_to_none=*/!p_.does(keeps_gradients));
      torch::Tensor loss = loss_of(x);
      loss.backward();
      return loss;
    };
    sum += optimiser->step(closure).item<double>();
    if (loose.others.contains("drift")) {
      loose.others["drift"]->set_data(*loose.others["drift"] + anchor_);
      sum += loose.others["drift"]->item<double>();
    }
    if (loose.others.contains("bias")) loose.others["bias"]->mul_(0.9);
    if (loose.others.contains("all")) loose.others["all"]->mul_(0.9);
  }

  network net;
  extras loose;
  std::unique_ptr<optim::Optimizer> optimiser;
  double sum = 0;

 private:
  /// LibTorch's Adagrad and LBFGS cannot take one.
  [[nodiscard]] bool adds_a_group() const {
    return p_.does(adds_group) && p_.optimiser != 2 && p_.optimiser != 7;
  }

  torch::Tensor loss_of(const torch::Tensor& x) {
    torch::Tensor shifted = loose.learnt.empty() ? x : (x * loose.learnt[0]).tanh();
    if (loose.others.contains("late")) shifted = (shifted + *loose.others["late"]).tanh();
    if (loose.others.contains("wide")) shifted = (shifted + loose.others["wide"]->sum(0)).tanh();
    torch::Tensor loss = torch::mse_loss(net.forward(shifted), x.sum(1, true));
    if (!loose.learnt.empty()) loss = loss + (loose.learnt[1] - 1).square();
    if (loose.others.contains("weight")) loss = loss + loose.others["weight"]->square().sum();
    return loss;
  }

  program p_;
  torch::Tensor anchor_ = torch::ones({});  // no part of the checkpoint
};

// NOLINTNEXTLINE(readability-function-cognitive-complexity): it is all programs in one
double train(drover::trial& trial, const program& p, drover::shared_tensor x, int total) {
  saboteur trouble(trial);
  training t(p);
  optim::StepLR schedule(*t.optimiser, 2, 0.7);
  drover::optim::WarmupLR warm_up(*t.optimiser, p.does(forgets_warm_up) ? 4 : 1);
  drover::prefetch_queue batches{drover::rows(x),
                                 {.batch_size = 8, .shuffle = true, .seed = trial.seed()}};
  drover::checkpoint state{trial, *t.optimiser, t.loose, t.net, schedule, batches, t.sum};
  const torch::Tensor shift = p.does(draws_between) ? torch::rand({}) : torch::zeros({});
  const auto run_batches = [&](int epoch, const torch::Tensor& scale) {
    double local_sum = 0;
    for (const auto& [batch] : drover::as_torch(batches.epoch(epoch))) {
      t.step(((batch * scale) + shift) / 2);
      if (p.does(replaces_reports) && !p.does(returns_score)) trial.report("loss", evaluate(t.net));
      local_sum += t.sum;
      trouble.step();
      if (p.does(stops_mid_epoch)) trial.interruption_point();
    }
    return local_sum;
  };
  const auto run_until = [&](int last) {
    for (const int epoch : trial.epochs(last)) {
      if (p.does(saves_first)) state.save();
      t.sum = 0;
      const torch::Tensor scale = p.does(draws_between) ? torch::rand({}) : torch::ones({});
      if (p.does(schedules_first)) schedule.step();
      if (epoch == p.when && !p.does(two_phases)) t.change();
      const double local_sum = run_batches(epoch, scale);
      warm_up.step();
      if (!p.does(stops_mid_epoch)) trial.report("local", local_sum);
      if (!p.does(schedules_first)) schedule.step();
      trial.report("train", t.sum);
      if (!p.does(returns_score)) trial.report("loss", evaluate(t.net));
      if (p.does(leaves_early) && epoch == p.when + 2) break;
      if (!p.does(saves_first)) state.save();
    }
  };
  if (p.does(two_phases)) {
    run_until(p.when);
    t.change();
    for (auto& group : t.optimiser->param_groups())
      group.options().set_lr(group.options().get_lr() / 2);
  }
  run_until(total);
  drover::save_state_dict(trial.dir() / "last.safetensors", drover::state_dict(t.net));
  return evaluate(t.net);
}

/// Each habit alone, and then random mixtures.
std::vector<program> programs() {
  std::vector<program> all;
  for (unsigned h = 0; h != habit_count; ++h) all.push_back({.habits = 1U << h, .when = 1});
  drover::generator random(11);
  for (int i = 0; i != support::rounds(24, 120); ++i) {
    all.push_back({.optimiser = i % optimiser_count,
                   .habits = static_cast<unsigned>(random.below(1 << habit_count)),
                   .when = static_cast<int>(random.below(3))});
  }
  return all;
}

/// With `halving`, each has two repeats, which pause for one another, and its last epochs come from
/// `train_longer`.
auto run_programs(const std::filesystem::path& dir, bool halving) {
  const torch::Tensor x = inputs();
  drover::process_pool pool{
      {.workers = 2, .threads_per_worker = 1, .devices = "cpu", .retries = 3}};
  drover::sweep_options options{.dir = dir, .minimize = "loss", .quiet = true};
  if (halving) {
    options.asha = drover::asha{.reduction = 2};
    options.repeats = 2;
    options.train_longer = {.epochs = epochs};
  }
  return drover::sweep<train>(pool, programs(), options, drover::arena().copy(drover::as_ref(x)),
                              halving ? first_epochs : epochs);
}

using program_results = drover::sweep_results<program, double>;

void check_scores(const auto& trials) {
  for (const auto& each : trials) {
    CAPTURE(each.number, each.config.optimiser, each.config.habits, each.error);
    CHECK(each.status >= drover::trial_status::completed);
    if (!each.score || each.status == drover::trial_status::failed) continue;
    CHECK_FALSE(each.best_model.empty());
    if (each.best_model.empty()) continue;
    network net;
    drover::load_state_dict(net, drover::read_state_dict(each.best_model));
    CHECK(evaluate(net) == each.score);
  }
}

const std::filesystem::path& unbroken_folder() {
  static const support::scratch dir;
  return dir.path();
}

const program_results& unbroken() {
  static const program_results results = run_programs(unbroken_folder(), false);
  return results;
}

program_results run_sabotaged(const std::filesystem::path& dir, bool halving) {
  ::setenv("SABOTAGE", "1", 1);
  program_results got = run_programs(dir, halving);
  ::unsetenv("SABOTAGE");
  std::size_t attempts = 0;
  for (const auto& each : got) attempts += each.attempts;
  CHECK(attempts > got.size() * (halving ? 1 : 2));
  return got;
}

}  // namespace

TEST_CASE("random programs that are killed at random moments end as their unbroken runs do") {
  const support::scratch dir;
  const program_results& whole = unbroken();
  const program_results got = run_sabotaged(dir / "broken", false);
  check_scores(whole);
  check_scores(got);
  for (const auto& each : got) {
    CAPTURE(each.number, each.config.optimiser, each.config.habits, each.config.when);
    if (each.status == drover::trial_status::failed) continue;
    const auto& wanted =
        *std::ranges::find(whole, each.number, &program_results::value_type::number);
    CHECK(each.metrics == wanted.metrics);
    const auto last =
        std::filesystem::path("trials") / std::to_string(each.number) / "last.safetensors";
    CHECK((drover::detail::read_text(dir / "broken" / last) ==
           drover::detail::read_text(unbroken_folder() / last)));
  }
}

TEST_CASE("paused, pruned and trained longer too, they report what their unbroken runs do") {
  const support::scratch dir;
  const program_results got = run_sabotaged(dir.path(), true);
  for (const auto& each : got) {
    CAPTURE(each.number, each.config.optimiser, each.config.habits, each.config.when);
    check_scores(each.repeats);
    const auto& wanted =
        *std::ranges::find(unbroken(), each.number / 2, &program_results::value_type::number);
    const auto& first = each.repeats.front();  // which has the seed of a config with no repeats
    if (each.status == drover::trial_status::completed) CHECK(first.epochs == wanted.epochs);
    for (auto [metric, values] : first.metrics) {
      if (metric == "loss" && each.config.does(returns_score) && first.epochs > first_epochs) {
        values.erase(first_epochs);
      }
      for (const auto& [epoch, value] : values) CHECK(value == wanted.metrics.at(metric).at(epoch));
    }
  }
  CHECK(std::ranges::count(got, drover::trial_status::pruned,
                           &program_results::value_type::status) > 0);
  CHECK(std::ranges::count(got, epochs, &program_results::value_type::epochs) > 0);
}

}  // namespace random_programs
