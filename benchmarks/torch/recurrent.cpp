// drover's recurrent layers beside LibTorch's, on one thread: a forward and a backward pass.

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <iomanip>
#include <limits>
#include <ostream>
#include <string>
#include <tuple>
#include <vector>

#include <torch/torch.h>

#include <drover/nn.hpp>

#include "../harness/peak.hpp"
#include "../harness/side.hpp"

namespace {
namespace recurrent {

/// LibTorch's layers give the last step most cheaply as their final state.
torch::Tensor last_step(torch::nn::LSTM& layer, const torch::Tensor& x) {
  return std::get<0>(std::get<1>(layer(x)))[-1];
}
torch::Tensor last_step(drover::nn::LSTM& layer, const torch::Tensor& x) {
  return layer->last_step(x);
}

double peak_megabytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

/// The figures are a step's seconds, and how far steps have raised the process's peak memory.
template <class Layer>
void long_sequences(bench::arguments /*none*/) {
  torch::manual_seed(1);
  Layer layer(torch::nn::LSTMOptions(2, 16).num_layers(3).batch_first(true));
  torch::nn::LSTM stock(layer->options);
  for (const auto& each : stock->named_parameters()) {
    each->detach().copy_(layer->named_parameters()[each.key()].detach());
  }
  const torch::Tensor x = torch::randn({128, 4032, 2});
  const torch::Tensor first_sample = last_step(stock, x.slice(0, 0, 1)).detach();
  const double before = peak_megabytes();
  bench::serve("1 thread", [&](bench::round) {
    const bench::stopwatch watch;
    layer->zero_grad();
    const torch::Tensor last = last_step(layer, x);
    last.square().mean().backward();
    const double seconds = watch.seconds();
    bench::check(torch::allclose(last[0], first_sample[0], 0, 1e-5), "LibTorch's output");
    bench::check(layer->parameters()[0].grad().norm().template item<double>() > 0, "a gradient");
    return bench::figures{seconds, peak_megabytes() - before};
  });
}

constexpr std::int64_t steps = 50;
constexpr std::int64_t inputs = 4;

struct comparison {
  double lead = 0;
  double flops = 0;  ///< a second, of the multiply-adds that any method needs
  bool on_kernel = false;
};

/// The two take turns. The lead is the median over the turns, and the speed is that of the best.
template <class Tuned, class Stock>
comparison compare(std::int64_t units, std::int64_t batch) {
  torch::manual_seed(1);
  Tuned tuned(inputs, units);
  torch::manual_seed(1);
  Stock stock(inputs, units);
  const torch::Tensor x = torch::randn({steps, batch, inputs});
  const torch::Tensor slope = torch::randn({steps, batch, units});
  const auto seconds = [&](auto& layer) {
    const bench::stopwatch watch;
    layer->zero_grad();
    std::get<0>(layer(x)).backward(slope);
    return watch.seconds();
  };
  std::vector<double> leads;
  double best = std::numeric_limits<double>::infinity();
  for (const bench::stopwatch watch; leads.size() < 5 || watch.seconds() < 1;) {
    // Each goes first in one pair of the two, so that neither always finds the other's leavings.
    const double ours = seconds(tuned);
    const double theirs = seconds(stock) + seconds(stock);
    const double again = seconds(tuned);
    leads.push_back(theirs / (ours + again));
    best = std::min({best, ours, again});
  }
  const torch::Tensor wanted = stock->parameters()[1].grad();
  bench::check(torch::allclose(tuned->parameters()[1].grad(), wanted, 0,
                               1e-4 * wanted.abs().max().template item<double>()),
               "LibTorch's gradients");
  std::ranges::sort(leads);
  const std::int64_t multiplied = steps * batch * wanted.size(0) * ((3 * units) + (2 * inputs));
  return {.lead = leads[leads.size() / 2],
          .flops = 2 * static_cast<double>(multiplied) / best,
          .on_kernel = tuned->last_step(x).grad_fn()->name().find("drover") != std::string::npos};
}

constexpr std::array sizes{4, 8, 16, 32, 64, 128, 256};
constexpr std::array batches{1, 4, 32, 128, 1024};

struct extremes {
  double least_lead = std::numeric_limits<double>::infinity();
  double most_share = 0;
};

template <class Tuned, class Stock>
void add_row(std::ostream& table, int units, double peak, extremes& found) {
  table << "| " << units << " |";
  for (const int batch : batches) {
    const auto [lead, flops, on_kernel] = compare<Tuned, Stock>(units, batch);
    const double share = on_kernel && peak > 0 ? 100 * flops / peak : 0;
    table << ' ' << std::setprecision(lead < 2 ? 2 : 1) << lead << "×";
    if (share > 0) table << ", " << std::setprecision(0) << share << '%';
    table << " |";
    found.least_lead = std::min(found.least_lead, lead);
    found.most_share = std::max(found.most_share, share);
  }
  table << '\n';
}

/// Writes a table to the file that the argument names. The figures are the least lead, and the
/// kernel's greatest share of the core's peak.
void grid(bench::arguments given) {
  const double peak = bench::peak_flops();
  const std::string setting =
      std::string(drover::detail::kernels::supported_forms().front()->name) + " at a peak of " +
      std::to_string(std::lround(peak / 1e9)) + " GFLOP/s; every shape is in " + given[0];
  bench::serve(setting, [&](bench::round) {
    std::ofstream table(given[0]);
    table << std::fixed << "| Cell | Units |";
    for (const int batch : batches) table << " Batch " << batch << " |";
    table << "\n|---|---|---|---|---|---|---|\n";
    extremes found;
    for (const int units : sizes) {
      add_row<drover::nn::LSTM, torch::nn::LSTM>(table << "| LSTM ", units, peak, found);
    }
    for (const int units : sizes) {
      add_row<drover::nn::GRU, torch::nn::GRU>(table << "| GRU ", units, peak, found);
    }
    bench::check(table.flush().good(), "to write the table");
    return bench::figures{found.least_lead, found.most_share};
  });
}

const std::array sides{bench::side("long_sequences", long_sequences<drover::nn::LSTM>),
                       bench::side("long_sequences_stock", long_sequences<torch::nn::LSTM>),
                       bench::side("recurrent", grid)};

}  // namespace recurrent
}  // namespace
