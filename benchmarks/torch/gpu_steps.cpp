// One training step on a GPU: eager, replayed as a graph, and replayed for a whole stack.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include <torch/torch.h>

#include <drover/nn.hpp>
#include <drover/stack.hpp>

#include "../harness/side.hpp"

namespace {
namespace gpu_steps {

namespace nn = torch::nn;
namespace stack = drover::stack;
using torch::Tensor;

struct model {
  std::int64_t steps;  ///< of an LSTM's input; 0 for an MLP
  std::int64_t width;
  std::size_t members;
};

/// In the order of the suite's metrics.
constexpr std::array<model, 5> models{
    {{0, 32, 128}, {0, 256, 128}, {0, 1024, 16}, {100, 9, 128}, {100, 64, 16}}};

struct trial {
  model shape;
  bool graph;
  bench::round kind;

  /// Microseconds a step. The target is a feature of the input, so every model can learn it.
  template <class Optimiser, class Forward, class Loss>
  double time(Optimiser& adam, Forward forward, Loss loss) const {
    const bool timed = kind == bench::round::timed;
    const std::int64_t rows = timed ? 128 : 2;
    const Tensor x = shape.steps == 0 ? torch::randn({rows, 16}, torch::kCUDA)
                                      : torch::randn({shape.steps, rows, 3}, torch::kCUDA);
    const Tensor y = (shape.steps == 0 ? x : x[-1]).slice(1, 0, 1).clone();
    drover::training_step step{
        adam,
        [&](const Tensor& a, const Tensor& b) { return loss(forward(a), b); },
        {.graph = graph}};
    const Tensor first = step(x, y);
    const auto run = [&](int count) {
      for (int n = 1; n != count; ++n) step(x, y);
      const bool learnt = step(x, y).lt(first).all().template item<bool>();
      bench::check(learnt || !timed, "a loss that falls");
      return count;
    };
    run(4);
    // Whole rounds of the step that checks a graph.
    return timed ? 1e6 / bench::rate([&] { return run(256); }) : 0;
  }

  [[nodiscard]] double alone() const {
    nn::Sequential mlp(nn::Linear(16, shape.width), nn::ReLU(),
                       nn::Linear(shape.width, shape.width), nn::ReLU());
    drover::nn::LSTM lstm(3, shape.width);
    nn::Linear head(shape.width, 1);
    drover::optim::Adam adam(on_gpu(mlp.ptr(), lstm.ptr(), head.ptr()), 1e-3);
    return time(
        adam,
        [&](const Tensor& x) {
          return head(shape.steps == 0 ? mlp->forward(x) : lstm->last_step(x));
        },
        [](const Tensor& a, const Tensor& b) { return torch::mse_loss(a, b); });
  }

  /// For each member.
  [[nodiscard]] double stacked() const {
    std::vector<std::uint64_t> seeds(shape.members);
    std::iota(seeds.begin(), seeds.end(), 0);
    const stack::members all(seeds);
    stack::Sequential mlp(stack::Linear(all, 16, shape.width), nn::ReLU(),
                          stack::Linear(all, shape.width, shape.width), nn::ReLU());
    stack::LSTM lstm(all, 3, shape.width);
    stack::Linear head(all, shape.width, 1);
    stack::Adam adam(on_gpu(mlp.ptr(), lstm.ptr(), head.ptr()), std::vector(shape.members, 1e-3));
    const auto forward = [&](const Tensor& x) {
      const Tensor shared = stack::for_all(x);
      return head(shape.steps == 0 ? mlp->forward(shared) : lstm->last_step(shared));
    };
    return time(adam, forward, stack::mse_loss) / static_cast<double>(shape.members);
  }

  using module = const std::shared_ptr<nn::Module>&;

  /// The parameters of the head and of the body that is in use.
  [[nodiscard]] std::vector<Tensor> on_gpu(module mlp, module lstm, module head) const {
    nn::ModuleList net(shape.steps == 0 ? mlp : lstm, head);
    net->to(torch::kCUDA);
    return net->parameters();
  }
};

/// The argument is "eager", "graphed" or "stacked". A warm-up has tiny models.
void steps(bench::arguments given) {
  const std::string& way = given[0];
  bench::serve(way, [&](bench::round kind) {
    bench::figures times;
    for (const model& full : models) {
      const model tiny{.steps = full.steps == 0 ? 0 : 2, .width = 2, .members = 2};
      const trial each{kind == bench::round::timed ? full : tiny, way != "eager", kind};
      times.push_back(way == "stacked" ? each.stacked() : each.alone());
    }
    return times;
  });
}

const bench::side side("gpu_steps", steps);

}  // namespace gpu_steps
}  // namespace
