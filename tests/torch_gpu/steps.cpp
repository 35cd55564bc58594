// A graphed training step beside an eager one.

#include <array>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <c10/cuda/CUDAGuard.h>

#include <drover/nn.hpp>
#include <drover/sweep.hpp>

#include "card.hpp"
#include "support/scratch.hpp"

namespace {
namespace steps {

using Catch::Matchers::ContainsSubstring;
using torch::Tensor;

struct plan {
  std::string twist{};
  bool graph = true;
  std::string optimiser = "adam";
  int accumulate = 1;
  torch::Dtype precision = torch::kFloat32;
};

struct outcome {
  drover::tensor_dict weights;
  Tensor losses;
  double scale = 0;
  int replays = 0;
};

struct model : torch::nn::Module {
  drover::nn::LSTM lstm =
      register_module("lstm", drover::nn::LSTM(torch::nn::LSTMOptions(2, 4).batch_first(true)));
  torch::nn::Sequential head = register_module(
      "head", torch::nn::Sequential(torch::nn::BatchNorm1d(4), torch::nn::Dropout(0.25),
                                    torch::nn::Linear(4, 1)));
};

std::unique_ptr<torch::optim::Optimizer> make_optimiser(const std::string& name, const model& net) {
  if (name == "adam") return std::make_unique<drover::optim::Adam>(net.parameters(), 0.01);
  if (name == "stock") return std::make_unique<torch::optim::Adam>(net.parameters(), 0.01);
  return std::make_unique<drover::optim::SGD>(net.parameters(),
                                              torch::optim::SGDOptions(0.01).momentum(0.9));
}

auto make_queue() {
  const drover::arena arena;
  const Tensor x = torch::randn({35, 2, 2});
  return drover::prefetch_queue{drover::rows(drover::to_shared(arena, x),
                                             drover::to_shared(arena, x.select(1, 1).sum(1, true))),
                                {.batch_size = 8, .shuffle = true}};
}

constexpr int epochs = 8;

/// Each epoch has four batches and a short one, and each step another rate.
class training {
  plan plan_;

 public:
  explicit training(plan wanted) : plan_(std::move(wanted)) {}

  model net = on_gpu();
  std::unique_ptr<torch::optim::Optimizer> optimiser = make_optimiser(plan_.optimiser, net);
  drover::training_step<torch::optim::Optimizer, std::function<Tensor(Tensor, Tensor)>> step{
      *optimiser,
      std::bind_front(&training::loss, this),
      {.clip_norm = 0.5,
       .accumulate = plan_.accumulate,
       .precision = plan_.precision,
       .graph = plan_.graph}};
  decltype(make_queue()) batches = make_queue();
  std::vector<Tensor> losses;

  void run_epoch(int epoch, const std::function<void()>& after_step = {}) {
    if (epoch == 4) twist();
    for (const auto& [x, y] : drover::as_torch(batches.epoch(epoch))) {
      optimiser->param_groups()[0].options().set_lr(
          0.01 + (0.001 * static_cast<double>(losses.size() % 7)));
      const bool overflows = plan_.twist == "overflow" && losses.size() % 9 == 0;
      losses.push_back(step(x, overflows ? y * 1e6 : y));
      replays_ += step.describe() == "It is replayed as a CUDA graph." ? 1 : 0;
      if (after_step) after_step();
    }
    if (plan_.twist == "flush") step.flush();
  }

  [[nodiscard]] outcome finish() const {
    outcome result{drover::state_dict(net), torch::stack(losses).cpu(), step.loss_scale(),
                   replays_};
    for (auto& [name, weight] : result.weights) weight = weight.detach().cpu();
    return result;
  }

 private:
  static model on_gpu() {
    torch::manual_seed(3);
    model made;
    made.to(torch::kCUDA);
    return made;
  }

  Tensor loss(const Tensor& x, const Tensor& y) {
    return factor_ * torch::mse_loss(net.head->forward(net.lstm->last_step(x * mask_)), y);
  }

  void twist() {
    if (plan_.twist == "freeze") net.head->parameters()[0].set_requires_grad(false);
    if (plan_.twist == "new tensor") mask_ = mask_ * 2;
    if (plan_.twist == "new view") mask_ = masks_[1];
    if (plan_.twist == "new seed") torch::manual_seed(3);
    if (plan_.twist == "changed tensor") mask_.mul_(2);
    if (plan_.twist == "decay") {
      static_cast<torch::optim::AdamOptions&>(optimiser->param_groups()[0].options())
          .weight_decay(0.5);
    }
    if (plan_.twist == "other step") {
      const Tensor weight = torch::ones({2, 2}, torch::device(torch::kCUDA).requires_grad(true));
      drover::optim::SGD sgd({weight}, 0.1);
      drover::training_step brief{sgd, [&] { return weight.mm(weight).sum(); }, {.graph = true}};
      for (int number = 0; number != 5; ++number) brief();
    }
    if (plan_.twist == "number") factor_ = 0.01;
    if (plan_.twist == "mode") net.eval();
    if (plan_.twist == "recapture") step.recapture();
  }

  Tensor masks_ = torch::rand({2, 2}).to(torch::kCUDA);
  Tensor mask_ = masks_[0];
  double factor_ = 1;
  int replays_ = 0;
};

outcome train(const plan& wanted) {
  std::optional<c10::cuda::CUDAStreamGuard> own_stream;
  if (wanted.twist == "own stream") own_stream.emplace(c10::cuda::getStreamFromPool());
  training run(wanted);
  for (int epoch = 0; epoch != epochs; ++epoch) run.run_epoch(epoch);
  return run.finish();
}

/// If `lives` is a folder, it is killed once after an epoch's save, and once after a save within
/// one.
outcome train_trial(drover::trial& trial, const plan& wanted, const std::string& lives) {
  const auto die_once = [&](const char* name) {
    if (!lives.empty() && std::filesystem::create_directory(lives + name)) std::raise(SIGKILL);
  };
  training run(wanted);
  drover::checkpoint state{trial, run.net, run.step, run.batches, run.losses};
  for (const int epoch : trial.epochs(epochs)) {
    if (epoch == 3) die_once("/after");
    run.run_epoch(epoch, [&] {
      if (run.losses.size() == 23) state.save_mid_epoch();
      if (run.losses.size() == 24) die_once("/within");
    });
    trial.report("loss", run.losses.back().item<double>());
    state.save();
  }
  return run.finish();
}

void check_same(const outcome& one, const outcome& other) {
  CHECK(one.losses.equal(other.losses));
  CHECK(one.scale == other.scale);
  REQUIRE(one.weights.size() == other.weights.size());
  for (const auto& [name, weight] : one.weights) {
    CAPTURE(name);
    CHECK(weight.equal(other.weights.at(name)));
  }
}

TEST_CASE("a graphed step ends with the eager step's weights") {
  const std::vector<plan> plans{
      {},
      {.optimiser = "sgd"},
      {.twist = "own stream"},
      {.twist = "freeze"},
      {.twist = "new tensor"},
      {.twist = "new view"},
      {.twist = "new seed"},
      {.twist = "changed tensor"},
      {.twist = "decay"},
      {.twist = "number"},
      {.twist = "mode"},
      {.twist = "recapture"},
      {.twist = "other step"},
      {.accumulate = 3},
      {.twist = "flush", .accumulate = 3},
      {.precision = torch::kBFloat16},
      {.twist = "overflow", .precision = torch::kFloat16},
      {.twist = "overflow", .optimiser = "sgd", .precision = torch::kFloat16}};
  drover::process_pool pool{on_first_card(2)};
  for (plan each : plans) {
    CAPTURE(each.twist, each.optimiser, each.accumulate, each.precision);
    auto pending = pool.submit<train>(each);
    each.graph = false;
    const outcome eager = pool.submit<train>(each).get();
    const outcome graphed = pending.get();
    CHECK(eager.replays == 0);
    CHECK(graphed.replays >= 10);
    check_same(graphed, eager);
  }
}

TEST_CASE("a graphed trial that is killed twice ends with an unbroken eager one's weights") {
  plan wanted =
      GENERATE(plan{}, plan{.twist = "overflow", .accumulate = 2, .precision = torch::kFloat16});
  drover::process_pool pool{on_first_card()};
  const support::scratch folder;
  const auto resumed = drover::sweep<train_trial>(
      pool, std::vector{wanted},
      {.dir = folder / "run", .minimize = "loss", .task = {.retries = 2}, .quiet = true},
      folder.path().string());
  REQUIRE(resumed[0].value);
  CHECK(exists(folder / "within"));
  wanted.graph = false;
  check_same(*resumed[0].value, pool.submit<train>(wanted).get());
}

/// For each of nine steps, of which the seventh overflows: whether the weight moved, and the scale.
std::vector<std::pair<bool, double>> overflow_once(const plan& wanted) {
  model holder;
  holder.to(torch::kCUDA);
  const Tensor weight = holder.head->parameters()[2];
  const auto optimiser = make_optimiser(wanted.optimiser, holder);
  drover::training_step step{*optimiser,
                             [&](const Tensor& x) { return x.mm(weight.t()).sum() * 0.01; },
                             {.precision = torch::kFloat16, .graph = wanted.graph}};
  std::vector<std::pair<bool, double>> seen;
  for (int number = 0; number != 9; ++number) {
    const Tensor before = weight.detach().clone();
    step(torch::full({1, 4}, number == 6 ? 1e4 : 1.0, torch::kCUDA));
    seen.emplace_back(!weight.equal(before), step.loss_scale());
  }
  return seen;
}

TEST_CASE("an overflow on the GPU skips the step and halves the scale") {
  drover::process_pool pool{on_first_card()};
  std::vector<std::pair<bool, double>> expected(6, {true, 65536});
  expected.insert(expected.end(), {{false, 32768}, {true, 32768}, {true, 32768}});
  for (const plan& each : {plan{}, plan{.optimiser = "sgd"}, plan{.graph = false},
                           plan{.graph = false, .optimiser = "stock"}}) {
    CHECK(pool.submit<overflow_once>(each).get() == expected);
  }
}

/// Carries a state in the batch, and replaces a tensor of the loss before step `when`.
Tensor carry_state(bool graph, int when) {
  const Tensor weight = torch::ones({2}, torch::device(torch::kCUDA).requires_grad(true));
  const Tensor state = torch::ones({2}, torch::kCUDA);
  Tensor target = torch::zeros({2}, torch::kCUDA);
  drover::optim::SGD sgd({weight}, 0.1);
  const auto loss = [&](const Tensor& carried) {
    const Tensor next = (weight * carried.clone()).cos();
    carried.copy_(next.detach());
    return torch::mse_loss(next, target);
  };
  drover::training_step step{sgd, loss, {.graph = graph}};
  for (int number = 0; number != 12; ++number) {
    if (number == when) target = target + 2;
    step(state);
  }
  return torch::cat({weight.detach(), state}).cpu();
}

TEST_CASE("a graph writes to its batch, and follows a tensor that is replaced at any step") {
  drover::process_pool pool{on_first_card()};
  for (int when = 0; when != 6; ++when) {
    CAPTURE(when);
    CHECK(pool.submit<carry_state>(true, when)
              .get()
              .equal(pool.submit<carry_state>(false, when).get()));
  }
}

/// The bytes in an element of an LSTM's output.
std::int64_t width_under(torch::Dtype precision) {
  drover::nn::LSTM lstm(2, 4);
  lstm->to(torch::kCUDA);
  const drover::autocast lowered(precision);
  return lstm->last_step(torch::ones({3, 1, 2}, torch::device(torch::kCUDA).dtype(precision)))
      .element_size();
}

TEST_CASE("on the GPU an LSTM takes up float16 but not bfloat16, which cuDNN would make float16") {
  drover::process_pool pool{on_first_card()};
  CHECK(pool.submit<width_under>(torch::kFloat16).get() == 2);
  CHECK(pool.submit<width_under>(torch::kBFloat16).get() == 4);
}

/// Trains one weight, with a habit that only a graph minds. Returns it, and how the last step ran.
std::pair<Tensor, std::string> make_mistake(const std::string& mistake, bool graph) {
  const auto on_gpu = torch::device(torch::kCUDA);
  const Tensor weight = torch::ones({2, 2}, on_gpu.requires_grad(true));
  const Tensor stranger = torch::ones({1}, on_gpu.requires_grad(true));
  const Tensor earlier = mistake == "earlier graph" ? weight * 2 : Tensor();
  Tensor kept;
  Tensor fresh;
  int number = 0;
  const std::map<std::string, std::function<Tensor(const Tensor&)>> twists{
      {"item", [](const Tensor& x) { return x * x.sum().item<double>(); }},
      {"mask", [](const Tensor& x) { return x.index({x > 0}); }},
      {"synchronise",
       [](const Tensor& x) {
         C10_CUDA_CHECK(cudaDeviceSynchronize());
         return x;
       }},
      {"host tensor", [](const Tensor& x) { return x * torch::rand({}); }},
      {"kept",
       [&](const Tensor& x) {
         kept = x.detach().cos();
         return x;
       }},
      {"new tensor", [&](const Tensor& x) { return x * fresh; }},
      {"late choice",
       [&](const Tensor& x) {
         const std::array both{x.sin(), x.cos()};
         return both[number < 20 ? 0 : 1];
       }},
      {"late hook",
       [&](const Tensor& x) {
         if (number >= 20) x.register_hook([](const Tensor& gradient) { return gradient * 2; });
         return x;
       }},
      {"stranger", [&](const Tensor& x) { return x * stranger; }},
      {"counter", [&](const Tensor& x) { return x * number; }},
      {"late change", [&](const Tensor& x) { return x * (number < 20 ? 1 : 2); }}};
  drover::optim::SGD sgd({weight}, 1e-3);
  drover::training_step step{
      sgd,
      [&](const Tensor& x) {
        const Tensor product = weight * x.to(torch::kCUDA);
        return (twists.contains(mistake) ? twists.at(mistake)(product) : product).sum();
      },
      {.graph = graph}};
  const Tensor batch = torch::ones({2}, mistake == "host batch" ? torch::kCPU : torch::kCUDA);
  for (; number != 40; ++number) {
    fresh = batch + number;
    step(batch);
  }
  return {(kept.defined() ? weight + kept : weight).detach().cpu(), step.describe()};
}

TEST_CASE("a loss that changes, or does what a replay cannot, gives the eager step's weights") {
  const std::map<std::string, std::string> ways{{"item", "it calls aten::item"},
                                                {"synchronise", "replayed"},
                                                {"kept", "keeps a result of aten::cos"},
                                                {"counter", "on LibTorch"},
                                                {"new tensor", "on LibTorch"},
                                                {"late hook", "on LibTorch"},
                                                {"late change", "replayed"},
                                                {"late choice", "replayed"}};
  drover::process_pool pool{on_first_card()};
  for (const auto& [habit, way] : ways) {
    CAPTURE(habit);
    const auto [weight, description] = pool.submit<make_mistake>(habit, true).get();
    CHECK(weight.equal(pool.submit<make_mistake>(habit, false).get().first));
    CHECK_THAT(description, ContainsSubstring(way));
  }
}

TEST_CASE("what CUDA cannot capture is refused, with its cause") {
  const std::map<std::string, std::string> causes{
      {"mask", "aten::index waits for the GPU"},
      {"host tensor", "aten::rand uses a tensor on the CPU"},
      {"host batch", "a tensor of the batch is on cpu"},
      {"stranger", "aten::mul uses a tensor that needs a gradient and is not in the optimiser"},
      {"earlier graph", "an earlier forward pass is still alive"}};
  drover::process_pool pool{on_first_card()};
  for (const auto& [mistake, cause] : causes) {
    CAPTURE(mistake);
    auto refused = pool.submit<make_mistake>(mistake, true);
    CHECK_THAT(error_of(refused).what(), ContainsSubstring(cause));
    auto next = pool.submit<make_mistake>(std::string("none"), true);
    CHECK_NOTHROW(next.get());
    CHECK(next.attempts().size() == 1);
  }
}

}  // namespace steps
}  // namespace
