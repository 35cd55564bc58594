// Real models in real sweeps: exact resume, and files that PyTorch can use.

#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <ATen/CPUGeneratorImpl.h>
#include <torch/torch.h>

#include <drover/nn.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>

#include "support/catch_after_torch.hpp"
#include "support/lone_trial.hpp"
#include "support/python.hpp"
#include "support/rounds.hpp"
#include "support/scratch.hpp"
#include "sweep/subject.hpp"

namespace {

namespace fs = std::filesystem;
namespace trials = drover::detail::trials;
using Catch::Matchers::ContainsSubstring;

struct config {
  std::string optimiser;
};

const std::vector<config> configs{{"sgd"},       {"adam"},       {"adamw"},       {"rmsprop"},
                                  {"fused sgd"}, {"fused adam"}, {"fused adamw"}, {"compiled"}};
constexpr int epochs = 12;

torch::nn::Sequential make_net(std::int64_t width = 8) {
  using namespace torch::nn;
  Sequential net(Linear(4, width), BatchNorm1d(width), ReLU(), Dropout(0.3), Linear(width, 1));
  return net;
}

/// Reads a row as two steps, through both of drover's layers.
struct recurrent_net : torch::nn::Module {
  drover::nn::LSTM lstm = register_module(
      "lstm", drover::nn::LSTM(
                  torch::nn::LSTMOptions(2, 3).num_layers(2).dropout(0.3).bidirectional(true)));
  drover::nn::GRU gru = register_module("gru", drover::nn::GRU(6, 4));

  torch::Tensor forward(const torch::Tensor& x) {
    return gru->last_step(std::get<0>(lstm(x.view({-1, 2, 2}).transpose(0, 1))));
  }
};

std::unique_ptr<torch::optim::Optimizer> make_optimiser(const std::string& name,
                                                        const std::vector<torch::Tensor>& weights) {
  using namespace torch::optim;
  if (name == "sgd") return std::make_unique<SGD>(weights, SGDOptions(0.01).momentum(0.9));
  if (name == "adam") return std::make_unique<Adam>(weights, AdamOptions(0.01).amsgrad(true));
  if (name == "adamw") return std::make_unique<AdamW>(weights, AdamWOptions(0.01));
  if (name == "fused sgd") {
    return std::make_unique<drover::optim::SGD>(weights, SGDOptions(0.01).momentum(0.9));
  }
  if (name == "fused adam") {
    return std::make_unique<drover::optim::Adam>(weights, AdamOptions(0.01).amsgrad(true));
  }
  if (name == "fused adamw" || name == "compiled")
    return std::make_unique<drover::optim::AdamW>(weights, 0.01);
  return std::make_unique<RMSprop>(weights, RMSpropOptions(0.01).momentum(0.5).centered(true));
}

struct outcome {
  drover::tensor_dict weights;
  std::vector<std::int64_t> samples;  ///< in the order in which they were trained on
  double last_rate = 0;
};

/// With STOP_AT set, the worker sends itself SIGTERM twice within epoch 2 and once after epoch 3.
void maybe_stop(int epoch, std::size_t samples) {
  const bool now = epoch < 0 ? samples == 192 : samples == 96 + 8 || samples == 96 + 32;
  if (now && std::getenv("STOP_AT") != nullptr) std::raise(SIGTERM);
}

outcome train(drover::trial& trial, const config& c, drover::shared_tensor x,
              drover::shared_tensor index) {
  torch::nn::Sequential net =
      c.optimiser.starts_with("fused")
          ? torch::nn::Sequential(std::make_shared<recurrent_net>(), torch::nn::Linear(4, 1))
          : make_net();
  const auto optimiser = make_optimiser(c.optimiser, net->parameters());
  torch::optim::StepLR schedule(*optimiser, 5, 0.5);
  drover::prefetch_queue batches{drover::rows(x, index),
                                 {.batch_size = 8, .shuffle = true, .seed = trial.seed()}};
  at::Generator noise = at::detail::createCPUGenerator(7);
  torch::Tensor loss_sum = torch::zeros({});
  std::vector<std::int64_t> samples;
  // Now and then it cannot be compiled, and LibTorch draws other masks.
  const auto loss_of = [&](const torch::Tensor& inputs) {
    const torch::Tensor outputs =
        net->forward(inputs + (0.1 * torch::randn(inputs.sizes(), noise)));
    return torch::mse_loss(samples.size() % 184 < 16 ? outputs.cumsum(1) : outputs,
                           inputs.sum(1, true));
  };
  drover::training_step step{*optimiser, loss_of, {.accumulate = 2}};
  drover::checkpoint state{trial, net, step, schedule, batches, noise, loss_sum, samples};
  for (const int epoch : trial.epochs(epochs)) {
    for (const auto& [inputs, numbers] : drover::as_torch(batches.epoch(epoch))) {
      const bool by_hand = c.optimiser != "compiled";
      const torch::Tensor loss = by_hand ? loss_of(inputs) : step(inputs);
      if (by_hand) loss.backward();
      loss_sum += loss.detach();
      for (int i = 0; i != 8; ++i) samples.push_back(numbers[i].item<std::int64_t>());
      if (by_hand && samples.size() % 16 == 0) {  // gradients accumulate over two batches
        optimiser->step();
        optimiser->zero_grad();
      }
      maybe_stop(epoch, samples.size());
      trial.interruption_point();
    }
    schedule.step();
    trial.report("loss", loss_sum.item<double>());
    loss_sum.zero_();
    maybe_stop(-1, samples.size());
    state.save();
  }
  return {.weights = drover::state_dict(net),
          .samples = samples,
          .last_rate = optimiser->param_groups().front().options().get_lr()};
}

auto run_sweep(const fs::path& dir) {
  const drover::arena arena;
  const torch::Tensor numbers = torch::arange(48);
  const torch::Tensor waves = torch::arange(48 * 4, torch::kFloat32).sin().view({48, 4});
  const auto x = arena.copy(drover::as_ref(waves));
  const auto index = arena.copy(drover::as_ref(numbers));
  drover::process_pool pool{{.workers = 2, .threads_per_worker = 1, .devices = "cpu"}};
  return drover::sweep<train>(pool, configs, {.dir = dir, .minimize = "loss", .quiet = true}, x,
                              index);
}

using results = drover::sweep_results<config, outcome>;

const results& unbroken() {
  static const support::scratch dir;
  static const results all = run_sweep(dir.path());
  return all;
}

void require_same(const drover::tensor_dict& a, const drover::tensor_dict& b) {
  REQUIRE(a.size() == b.size());
  for (const auto& [name, tensor] : a) REQUIRE(torch::equal(tensor, b.at(name)));
}

void require_as_unbroken(const results& got) {
  INFO(got.summary());
  REQUIRE(got.finished());
  REQUIRE(got.size() == configs.size());
  REQUIRE(support::occurrences(got.summary(), "The training step of 1 trial: It is compiled") == 1);
  for (std::size_t rank = 0; rank != got.size(); ++rank) {
    const auto& wanted = unbroken()[rank];
    REQUIRE(got[rank].config.optimiser == wanted.config.optimiser);
    REQUIRE(got[rank].value->samples == wanted.value->samples);
    REQUIRE(got[rank].value->last_rate == 0.01 / 4);
    REQUIRE(got[rank].metrics == wanted.metrics);
    require_same(got[rank].value->weights, wanted.value->weights);
    require_same(drover::read_state_dict(got[rank].best_model),
                 drover::read_state_dict(wanted.best_model));
  }
}

/// A trial with no sweep around it.
drover::trial lone_trial(const fs::path& folder) {
  return support::lone_trial({.folder = folder, .goal = {.metric = "loss"}});
}

}  // namespace

TEST_CASE("a trial stopped twice in an epoch and once after one equals an unbroken trial") {
  REQUIRE(unbroken().finished());
  const support::scratch dir;
  ::setenv("STOP_AT", "1", 1);
  const results got = run_sweep(dir.path());
  ::unsetenv("STOP_AT");
  require_as_unbroken(got);
  for (const auto& each : got) CHECK(each.attempts == 4);
}

TEST_CASE("a sweep of models with dropout that is killed at random ends with the same weights") {
  drover::generator random(5);
  std::size_t restarts = 0;
  for (int left = support::rounds(6, 30); left > 0;) {
    ::alarm(240);  // the watchdog's limit is for each sweep
    const support::scratch dir;
    left -= support::finish_despite_kills(dir.path(), left, random);
    const results got = run_sweep(dir.path());
    require_as_unbroken(got);
    CHECK(support::occurrences(support::journal_of(dir.path()), "{\"end\"") == configs.size());
    for (const auto& each : got) restarts += each.attempts - 1;
  }
  CHECK(restarts > 0);
}

TEST_CASE("the best model is the one at the best report, and PyTorch loads it") {
  const support::scratch dir;
  {
    drover::trial trial = lone_trial(dir.path());
    torch::nn::Sequential net = make_net();
    torch::optim::Adam adam(net->parameters());
    drover::checkpoint state{trial, net, adam};
    const torch::Tensor x = torch::randn({16, 4});
    for (const int epoch : trial.epochs(3)) {
      net->train();
      net->forward(x).square().mean().backward();
      adam.step();
      net->eval();
      if (epoch == 1)
        drover::save_state_dict(dir / "run.safetensors", {{"x", x}, {"y", net->forward(x)}});
      trial.report("loss", epoch == 1 ? 0.5 : 1.0);
      state.save();
    }
  }
  support::run_python({BEST_MODEL_SCRIPT, dir.path()});

  const torch::nn::Sequential net = make_net();
  drover::load_state_dict(net, drover::read_state_dict(dir / "python.safetensors"));
  net.ptr()->eval();
  const drover::tensor_dict run = drover::read_state_dict(dir / "python_run.safetensors");
  CHECK(torch::allclose(net.ptr()->forward(run.at("x")), run.at("y"), 1e-4, 1e-5));
}

TEST_CASE("a checkpoint that does not fit names what is wrong") {
  const support::scratch dir;
  const auto open = [&](torch::nn::Sequential net, const std::string& kind) {
    drover::trial trial = lone_trial(dir.path());
    const auto optimiser = make_optimiser(kind, net->parameters());
    drover::checkpoint state{trial, net, *optimiser};
    state.save();
    return state.resumed();
  };
  CHECK_FALSE(open(make_net(), "adam"));
  CHECK_THROWS_WITH(open(make_net(9), "adam"), ContainsSubstring("0.weight has shape [8, 4]"));
  torch::nn::Sequential longer = make_net();
  longer->push_back(torch::nn::Linear(1, 1));
  CHECK_THROWS_WITH(open(longer, "adam"), ContainsSubstring("5.weight is missing"));
  CHECK_THROWS_WITH(open(make_net(), "sgd"),
                    ContainsSubstring("it holds Adam, but the trial has SGD"));
  CHECK(open(make_net(), "adam"));
}

TEST_CASE("drover's optimisers and LibTorch's continue each other's checkpoints") {
  const std::string stock = GENERATE("sgd", "adam", "adamw");
  const std::string fused = "fused " + stock;
  const auto weights_after = [](const std::vector<std::string>& optimisers) {
    const support::scratch dir;
    drover::tensor_dict weights;
    for (const std::string& name : optimisers) {
      torch::manual_seed(1);
      drover::trial trial = lone_trial(dir.path());
      torch::nn::Linear net(4, 3);
      const auto optimiser = make_optimiser(name, net->parameters());
      drover::checkpoint state{trial, net, *optimiser};
      for (int step = 0; step != 12 / std::ssize(optimisers); ++step) {
        optimiser->zero_grad();
        net(torch::randn({5, 4})).square().mean().backward();
        optimiser->step();
      }
      state.save();
      weights = drover::state_dict(net);
    }
    return weights.at("weight");
  };
  CHECK(torch::allclose(weights_after({stock, fused, stock, fused}), weights_after({stock}), 0,
                        1e-6));
}

TEST_CASE("schedules go on from a checkpoint as if there had been no break") {
  const auto rates = [](int steps_a_run) {
    const support::scratch dir;
    std::vector<double> seen;
    while (seen.size() != 24) {
      drover::trial trial = lone_trial(dir.path());
      drover::optim::Adam adam({torch::zeros({1}, torch::requires_grad())}, 0.1);
      drover::optim::WarmupLR warm_up(adam, 5);
      drover::optim::CosineAnnealingLR cosine(adam, 30, 1e-5);
      drover::optim::ReduceLROnPlateau plateau(adam, {.factor = 0.5, .patience = 2, .cooldown = 2});
      drover::checkpoint state{trial, warm_up, adam, cosine, plateau};
      for (int step = 0; step != steps_a_run; ++step) {
        seen.push_back(adam.param_groups()[0].options().get_lr());
        warm_up.step();
        cosine.step();
        plateau.step(std::abs(static_cast<double>(seen.size()) - 4));
      }
      state.save();
    }
    return seen;
  };
  CHECK(rates(1) == rates(24));
}

TEST_CASE("several models, and whether each is training, are restored") {
  const support::scratch dir;
  std::vector<drover::tensor_dict> states;
  for (const bool first : {true, false}) {
    drover::trial trial = lone_trial(dir.path());
    torch::nn::Sequential teacher = make_net(3);
    const auto student = make_net(5).ptr();
    if (first) teacher->eval();
    drover::checkpoint state{trial, teacher, student};
    state.save();
    CHECK((!teacher->is_training() && student->is_training()));
    states.insert(states.end(), {drover::state_dict(teacher), drover::state_dict(*student)});
  }
  require_same(states[0], states[2]);
  require_same(states[1], states[3]);
}

TEST_CASE("what cannot be saved is refused when the checkpoint is made") {
  struct own_optimiser : torch::optim::Optimizer {
    own_optimiser()
        : Optimizer(std::vector<torch::Tensor>(), std::make_unique<torch::optim::SGDOptions>(1)) {}
    torch::Tensor step(LossClosure /*closure*/) override { return {}; }
  };
  const auto refusal = [](auto&& part) {
    const support::scratch dir;
    drover::trial trial = lone_trial(dir.path());
    const drover::checkpoint state{trial, part};
  };
  CHECK_THROWS_WITH(refusal(own_optimiser()), ContainsSubstring("no other optimiser"));
  CHECK_THROWS_WITH(refusal(torch::empty({1}, torch::kMeta)), ContainsSubstring("meta tensor"));
  torch::nn::Linear complex(1, 1);
  complex->register_buffer("z", torch::ones({1}, torch::kComplexDouble));
  CHECK_THROWS_WITH(refusal(complex), ContainsSubstring("cannot hold z"));
}

TEST_CASE("loose tensors are the model if there is none, also for a report after the checkpoint") {
  const support::scratch dir;
  drover::trial trial = lone_trial(dir.path());
  std::vector learnt{torch::ones({2}), torch::ones({3})};
  {
    drover::checkpoint state{trial, learnt};
    for (const int epoch : trial.epochs(2)) trial.report("loss", 5 + epoch);
    learnt[1].fill_(7);
  }
  trial.report("loss", 1);
  const drover::tensor_dict best = drover::read_state_dict(dir / "best.safetensors");
  CHECK(best.at("drover/0/tensor/1").equal(learnt[1]));
}

TEST_CASE("a change before the epochs stands in a resumed trial only if it asked whether it is") {
  const bool asks = GENERATE(false, true);
  const support::scratch dir;
  int value = 0;
  for (const int total : {1, 2}) {
    drover::trial trial = lone_trial(dir.path());
    drover::checkpoint state{trial, value};
    if (!asks || state.resumed()) value += 10;
    for ([[maybe_unused]] const int epoch : trial.epochs(total)) ++value;
  }
  CHECK(value == 12);
}

TEST_CASE("a trial that does not go back into the loop in which it was saved cannot save again") {
  const support::scratch dir;
  const auto attempt = [&](int queue_epoch) {
    drover::trial trial = lone_trial(dir.path());
    drover::prefetch_queue batches{drover::rows(std::vector{1, 2}), {.batch_size = 1}};
    drover::checkpoint state{trial, batches};
    for ([[maybe_unused]] const int epoch : trial.epochs(1)) {
      for ([[maybe_unused]] const auto& batch : batches.epoch(queue_epoch)) {
        if (queue_epoch != 0) continue;
        state.save_mid_epoch();
        return;
      }
    }
  };
  attempt(0);
  CHECK_THROWS_WITH(attempt(1), ContainsSubstring("did not enter again"));
}

TEST_CASE("a change that a checkpoint cannot hold is a warning") {
  const support::scratch dir;
  std::string warnings;
  for (const bool first : {true, false}) {
    drover::trial trial =
        support::lone_trial({.folder = dir.path()},
                            [&](const trials::progress_record& news) { warnings += news.warning; });
    torch::nn::LeakyReLU net;
    drover::checkpoint state{trial, net};
    if (!first) break;
    net->options.negative_slope(0.5);
    state.save();
    CHECK(warnings.empty());
  }
  CHECK_THAT(warnings, ContainsSubstring("may not continue exactly"));
}

TEST_CASE("a training step resumes with its loss scale, and in the middle of accumulating") {
  // The third batch overflows.
  const auto live = [](const fs::path& folder, int last) {
    torch::manual_seed(1);
    torch::nn::Sequential net = make_net();
    const torch::Tensor x = torch::randn({12, 8, 4});
    drover::optim::Adam adam(net->parameters(), 0.01);
    drover::training_step step{adam,
                               [&](const torch::Tensor& rows, const torch::Tensor& factor) {
                                 return net->forward(rows).to(torch::kFloat32).square().mean() *
                                        factor;
                               },
                               {.accumulate = 2, .precision = torch::kFloat16}};
    int done = 0;
    drover::trial trial = lone_trial(folder);
    drover::checkpoint state{trial, net, step, done};
    for (; done != last; ++done) step(x[done], torch::full({}, done == 2 ? 1e6 : 0.01));
    state.save();
    CHECK(step.loss_scale() == 32768);
    return torch::nn::utils::parameters_to_vector(net->parameters());
  };
  const support::scratch broken;
  const support::scratch unbroken;
  const torch::Tensor halfway = live(broken.path(), 5);
  const torch::Tensor resumed = live(broken.path(), 12);
  CHECK_FALSE(resumed.equal(halfway));
  CHECK(resumed.equal(live(unbroken.path(), 12)));
}

TEST_CASE("a save that finds no room is a file_error, and the last checkpoint still loads") {
  const support::scratch dir;
  torch::Tensor kept = torch::ones({1000});
  drover::trial trial = lone_trial(dir.path());
  drover::checkpoint state{trial, kept};
  state.save();
  kept.zero_();
  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit lower{.rlim_cur = 2000, .rlim_max = limit.rlim_max};
  ::setrlimit(RLIMIT_FSIZE, &lower);
  std::error_code code;
  try {
    state.save();
  } catch (const drover::file_error& e) {
    code = e.code();
  }
  ::setrlimit(RLIMIT_FSIZE, &limit);
  CHECK(code == std::errc::file_too_large);
  drover::trial again = lone_trial(dir.path());
  const drover::checkpoint restored{again, kept};
  CHECK(kept.sum().item<float>() == 1000);
}

int main(int argc, char** argv) {
  drover::init(argc, argv);
  if (argc == 3 && std::string_view(argv[1]) == "subject")
    return run_sweep(argv[2]).finished() ? 0 : 1;
  return Catch::Session().run(argc, argv);
}
