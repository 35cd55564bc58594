// drover's recurrent kernel for CUDA. tests/kernels checks its source under ASan.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <c10/cuda/CUDACachingAllocator.h>

#include <drover/device/detail/nvrtc.hpp>
#include <drover/model/detail/recurrent/gpu_check.hpp>
#include <drover/nn.hpp>
#include <drover/sweep.hpp>

#include "card.hpp"
#include "simulator/host_launcher.hpp"
#include "support/rounds.hpp"
#include "support/scratch.hpp"

namespace {
namespace recurrent {

namespace nn = torch::nn;
namespace tuned = drover::detail::recurrent;
using torch::Tensor;

struct agreement {
  double error = 0;  ///< the largest, relative to its tensor's largest value if that is above 1
  bool on_kernel = false;
};

template <class Tuned, class Stock, class Options>
agreement compare_layers(drover::generator random, tuned::cell kind) {
  const std::int64_t units = 1 + random.below(32);
  const std::int64_t inputs = 1 + random.below(64);
  const auto coin = [&] { return random.below(2) == 0; };
  const auto options = Options(inputs, units)
                           .num_layers(1 + random.below(2))
                           .bias(coin())
                           .batch_first(coin())
                           .bidirectional(coin());
  const Tensor x = torch::randn({1 + random.below(20), 1 + random.below(20), inputs});
  const auto results = [&](auto layer, torch::Device device) {
    layer->to(device);
    const Tensor given = x.to(device).detach().requires_grad_();
    const auto [first, state] = layer->forward(given);
    const Tensor second = std::get<0>(layer->forward(given, state));
    (first.sin().sum() + second.square().sum()).backward();
    std::vector<Tensor> all{first, second, given.grad()};
    for (const Tensor& each : layer->parameters()) all.push_back(each.grad());
    return all;
  };
  const Stock stock(options);
  const Tuned own(options);
  drover::load_state_dict(own, drover::state_dict(stock));
  const std::vector<Tensor> got = results(own, torch::kCUDA);
  agreement found{.on_kernel = tuned::runs_on_gpu(kind, units, inputs, got[0].device())};
  for (auto each = got.begin(); const Tensor& wanted : results(stock, torch::kCPU)) {
    const Tensor off =
        ((each++)->cpu() - wanted).abs().nan_to_num(1).max() / wanted.abs().max().clamp_min(1);
    found.error = std::max(found.error, off.item<double>());
  }
  return found;
}

agreement compare(std::uint64_t seed) {
  if (seed % 2 == 0)
    return compare_layers<drover::nn::LSTM, nn::LSTM, nn::LSTMOptions>(drover::generator(seed),
                                                                       tuned::cell::lstm);
  return compare_layers<drover::nn::GRU, nn::GRU, nn::GRUOptions>(drover::generator(seed),
                                                                  tuned::cell::gru);
}

TEST_CASE("the recurrent kernel has the outputs and gradients of torch::nn") {
  drover::process_pool pool{on_first_card()};
  for (int seed = 0; seed != support::rounds(4, 60); ++seed) {
    CAPTURE(seed);
    ::alarm(240);
    const agreement got = pool.submit<compare>(static_cast<std::uint64_t>(seed)).get();
    CHECK(got.on_kernel);
    CHECK(got.error < 1e-4);
  }
}

TEST_CASE("a kernel that lacks a barrier fails its first check, and LibTorch's layer runs") {
  require_rehearsal();
  for (int barrier = 1; barrier <= support::rounds(1, simulator::barrier_count); ++barrier) {
    CAPTURE(barrier);
    simulator::machine_view().drop_barrier(barrier);
    const auto restore =
        drover::detail::on_release([] { simulator::machine_view().drop_barrier(0); });
    drover::process_pool pool{on_first_card()};
    const agreement got = pool.submit<compare>(std::uint64_t{0}).get();
    CHECK_FALSE(got.on_kernel);
    CHECK(got.error < 1e-4);
  }
}

TEST_CASE("the kernel compiles for sm_80 and sm_90, and spills no register") {
  const drover::detail::nvrtc compiler;
  const std::vector strict{"-Xptxas=--warn-on-spills", "-Xptxas=--warn-on-local-memory-usage",
                           "-Xptxas=--warning-as-error"};
  std::vector<simulator::layer_shape> shapes{{4, 9, 3}, {4, 32, 64}, {3, 32, 64}, {4, 8, 40}};
  for (int units = 1; support::runs_long() && units <= 32; ++units) {
    for (const int inputs : {1, 48 - units, 64})
      shapes.insert(shapes.end(), {{3, units, inputs}, {4, units, inputs}});
  }
  std::vector cramped = strict;
  cramped.push_back("-Xptxas=--maxrregcount=24");
  cramped.push_back("-Xptxas=--override-directive-values");
  CHECK_THROWS_WITH(compiler.compile(source_for(shapes[0]), "sm_90", cramped),
                    Catch::Matchers::ContainsSubstring("spill"));
  for (const auto& shape : shapes) {
    ::alarm(240);
    for (const char* card : {"sm_80", "sm_90"}) {
      CAPTURE(shape.gates, shape.units, shape.inputs, card);
      CHECK_NOTHROW(compiler.compile(source_for(shape), card, strict));
    }
  }
}

struct cost {
  std::uint64_t kernels = 0;
  std::int64_t peak_bytes = 0;
};

/// Of a step of three layers of 16 units. Earlier ones have checked the kernels and learnt the
/// calls.
std::vector<cost> take_step(drover::trial_group& group, const std::vector<int>& /*configs*/,
                            std::int64_t steps, std::int64_t batch) {
  auto nets = drover::build_each(group, [](std::size_t) {
    nn::LSTM net(nn::LSTMOptions(2, 16).num_layers(3).batch_first(true));
    net->to(torch::kCUDA);
    return net;
  });
  auto adams = drover::build_each(
      group, [&](std::size_t i) { return drover::optim::Adam(nets[i]->parameters(), 0.01); });
  drover::group_step step{group, adams, [&](std::size_t i, const Tensor& x) {
                            return std::get<0>(nets[i](x)).select(1, -1).square().mean();
                          }};
  step(torch::ones({2, 2, 2}, torch::kCUDA));
  const Tensor x = torch::ones({batch, steps, 2}, torch::kCUDA);
  const auto launched = [] {
    return simulator::in_use() ? simulator::machine_view().counts().kernels : 0;
  };
  const auto skip = [](bool on) {
    if (simulator::in_use()) simulator::machine_view().skip_kernels(on);
  };
  c10::cuda::CUDACachingAllocator::resetPeakStats(0);
  skip(true);
  const auto restore = drover::detail::on_release([&] { skip(false); });
  step(x);
  const std::uint64_t before = launched();
  step(x);
  return std::vector(
      group.size(),
      cost{launched() - before,
           c10::cuda::CUDACachingAllocator::getDeviceStats(0).allocated_bytes[0].peak});
}

TEST_CASE("an LSTM's launches do not grow with its steps, and 4,032 steps take under 2 GB") {
  drover::process_pool pool{on_first_card()};
  const auto cost_of = [&](std::size_t members, std::int64_t steps, std::int64_t batch) {
    const auto got =
        drover::sweep<take_step>(pool, std::vector<int>(members),
                                 {.dir = support::scratch().path(), .quiet = true}, steps, batch);
    INFO(got.summary());
    REQUIRE_THAT(got.summary(), Catch::Matchers::ContainsSubstring("It is stacked"));
    return got[0].value.value();
  };
  if (simulator::in_use()) {
    const std::uint64_t few = cost_of(3, 10, 4).kernels;
    CHECK(few > 0);
    CHECK(cost_of(3, 1000, 4).kernels == few);
    CHECK(cost_of(9, 10, 4).kernels == few);
  }
  CHECK(cost_of(1, 4032, 1024).peak_bytes < 2'000'000'000);
}

}  // namespace recurrent
}  // namespace
