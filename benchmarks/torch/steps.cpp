// Whole training steps of small models on one thread: compiled, on LibTorch, and from exported.py.

#include <malloc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <functional>
#include <iomanip>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include <torch/torch.h>

#include <drover/exported.hpp>
#include <drover/kernels/forms.hpp>
#include <drover/model/detail/recurrent/kernel_choice.hpp>
#include <drover/nn.hpp>
#include <drover/torch.hpp>

#include "../harness/peak.hpp"
#include "../harness/side.hpp"
#include "forecaster.hpp"
#include "tables.hpp"

namespace {
namespace steps {

namespace nn = torch::nn;
using torch::Tensor;

constexpr std::int64_t rows = 128;

struct batch {
  Tensor x;
  Tensor codes;
  Tensor y;
};

struct model {
  std::shared_ptr<nn::Module> net;
  std::function<Tensor(const Tensor& x, const Tensor& codes)> forward;
  std::function<batch()> draw;
  /// Of one sample, in the matrix products of both passes that any method needs.
  std::int64_t multiply_adds = 0;
};

model of_sequence(nn::Sequential net, const std::vector<std::int64_t>& sizes,
                  std::int64_t multiply_adds = 0) {
  return {net.ptr(), [net](const Tensor& x, const Tensor&) mutable { return net->forward(x); },
          [sizes] { return batch{torch::randn(sizes), {}, torch::randn({sizes[0], 1})}; },
          multiply_adds};
}

model mlp(std::int64_t width, std::int64_t samples) {
  return of_sequence(tables::mlp(width), {samples, 16},
                     (2 * 16 * width) + (3 * (width + 1) * width));
}

model tabular(std::int64_t width) {
  const auto net = std::make_shared<tables::tabular_net>(width);
  return {net, [net](const Tensor& x, const Tensor& codes) { return net->forward(x, codes); },
          [] {
            return batch{torch::randn({rows, 16}),
                         torch::stack({torch::randint(12, {rows}), torch::randint(40, {rows})}, 1),
                         torch::randint(3, {rows})};
          },
          width * ((2 * 24) + 8 + (3 * 4 * width) + (3 * 3))};
}

model tcn(std::int64_t length, std::int64_t samples) {
  const auto layer = [](std::int64_t inputs, std::int64_t dilation) {
    return nn::Conv1d(nn::Conv1dOptions(inputs, 16, 3).dilation(dilation));
  };
  return of_sequence(
      nn::Sequential(layer(3, 1), nn::ReLU(), layer(16, 2), nn::ReLU(), layer(16, 4), nn::ReLU(),
                     nn::AdaptiveAvgPool1d(1), nn::Flatten(), nn::Linear(16, 1)),
      {samples, 3, length},
      16 * ((2 * 9 * (length - 2)) + (3 * 48 * (length - 6 + length - 14)) + 3));
}

model forecaster() {
  using forecasting::window;
  const auto net = std::make_shared<forecasting::forecaster>();
  return {net, [net](const Tensor& x, const Tensor&) { return net->forward(x); },
          [] { return batch{torch::randn({rows, window, 3}), {}, torch::randn({rows, 1})}; },
          (window * 36 * ((3 * 9) + (2 * 3))) + (std::int64_t{3} * 8 * (9 + 8 + 1))};
}

model named(const std::string& name) {
  if (name.starts_with("tabular_")) return tabular(std::stoi(name.substr(8)));
  if (name == "mlp") return mlp(32, rows);
  return name == "tcn" ? tcn(32, rows) : forecaster();
}

/// The same model from its file, with the same weights.
model exported(model written, const std::string& file) {
  const auto net = std::make_shared<drover::exported_module>(file);
  drover::load_state_dict(*net, drover::state_dict(*written.net));
  written.net = net;
  written.forward = [net](const Tensor& x, const Tensor& codes) -> Tensor {
    return codes.defined() ? net->forward(x, codes) : net->forward(x);
  };
  return written;
}

struct trainer {
  trainer(model given, std::size_t count, bool compiles) : of(std::move(given)), batches(count) {
    std::ranges::generate(batches, of.draw);
    if (!compiles) step.use_libtorch();
  }

  [[nodiscard]] Tensor loss(const Tensor& x, const Tensor& codes, const Tensor& y) const {
    return codes.defined() ? torch::cross_entropy_loss(of.forward(x, codes), y)
                           : torch::mse_loss(of.forward(x, codes), y);
  }

  /// Returns the count of steps.
  std::int64_t epoch() {
    for (const batch& each : batches) step(each.x, each.codes, each.y);
    return std::ssize(batches);
  }

  /// On LibTorch, and with no dropout.
  [[nodiscard]] double mean_loss() const {
    const torch::NoGradGuard no_grad;
    of.net->eval();
    double total = 0;
    for (const batch& each : batches) total += loss(each.x, each.codes, each.y).item<double>();
    of.net->train();
    return total / static_cast<double>(batches.size());
  }

  model of;
  std::vector<batch> batches;
  drover::optim::Adam adam{of.net->parameters(), 1e-4};
  drover::training_step<drover::optim::Adam,
                        std::function<Tensor(const Tensor&, const Tensor&, const Tensor&)>>
      step{adam, std::bind_front(&trainer::loss, this)};
};

/// As LibTorch's expert would have it.
void tune_process() {
  torch::set_num_threads(1);
  torch::manual_seed(1);
  at::Context::setFlushDenormal(true);
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);  // NOLINT(concurrency-mt-unsafe)
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);   // NOLINT(concurrency-mt-unsafe)
}

/// The arguments are a model, and `LibTorch`, an instruction set or the folder of the files. The
/// figures are a step's microseconds, and its share of the core's peak.
void time_steps(bench::arguments words) {
  namespace kernels = drover::detail::kernels;
  tune_process();
  const std::string way = words.size() > 1 ? words[1] : "";
  for (const kernels::program_form* const form : kernels::supported_program_forms()) {
    if (form->name == way) kernels::chosen_program_form() = form;
  }
  for (const kernels::recurrent_form* const form : kernels::supported_forms()) {
    if (form->name == way) drover::detail::recurrent::chosen_kernel().form = form;
  }
  const model written = named(words[0]);
  const bool compiles = way != "LibTorch";
  trainer one(way.starts_with('/') ? exported(written, way + '/' + words[0] + ".pt2") : written, 50,
              compiles);
  const double first = one.mean_loss();
  const double flops = 2.0 * rows * static_cast<double>(written.multiply_adds);
  const double peak = bench::peak_flops();
  one.epoch();
  bench::check(one.step.describe().starts_with("It is compiled") == compiles, "it to be compiled");
  bench::serve(one.step.describe(), [&](bench::round) {
    const double rate = bench::rate([&] { return one.epoch(); });
    bench::check(one.mean_loss() < first, "a loss that falls");
    return bench::figures{1e6 / rate, 100 * rate * flops / peak};
  });
}

/// The median over turns, in which the default and `use_libtorch` each go first once.
double lead_of(const std::function<model()>& make, std::ostream& table) {
  trainer ours(make(), 2, true);
  trainer theirs(make(), 2, false);
  const auto seconds = [](trainer& side) {
    const bench::stopwatch watch;
    side.epoch();
    return watch.seconds();
  };
  std::vector<double> leads;
  for (const bench::stopwatch watch; leads.size() < 5 || watch.seconds() < 1;) {
    const double first = seconds(ours);
    const double other = seconds(theirs) + seconds(theirs);
    leads.push_back(other / (first + seconds(ours)));
  }
  std::ranges::sort(leads);
  const double lead = leads[leads.size() / 2];
  table << ' ' << std::setprecision(lead < 2 ? 2 : 1) << lead << "×"
        << (ours.step.describe().starts_with("It is compiled") ? " |" : ", on LibTorch |");
  return lead;
}

/// Writes a table to the file that the argument names. The figure is its least lead.
void grid(bench::arguments given) {
  tune_process();
  bench::serve("every shape is in " + given[0], [&](bench::round) {
    constexpr std::array sizes{1, 4, 8, 128, 1024, 4096};
    std::ofstream table(given[0]);
    table << std::fixed << "| Model |";
    for (const int size : sizes) table << " Batch " << size << " |";
    table << "\n|---|---|---|---|---|---|---|\n";
    double least = std::numeric_limits<double>::infinity();
    const auto add_row = [&](const std::string& name, const std::function<model(int)>& make) {
      table << "| " << name << " |";
      for (const int size : sizes)
        least = std::min(least, lead_of([&] { return make(size); }, table));
      table << '\n';
    };
    for (const int width : {32, 128, 256, 512, 2048}) {
      add_row("MLP of " + std::to_string(width), [&](int size) { return mlp(width, size); });
    }
    add_row("TCN on 32 steps", [](int size) { return tcn(32, size); });
    add_row("TCN on 256 steps", [](int size) { return tcn(256, size); });
    add_row("MLP of 32 with `cumsum`", [](int size) {
      model made = mlp(32, size);
      made.forward = [plain = made.forward](const Tensor& x, const Tensor& codes) {
        return plain(x, codes).cumsum(1);
      };
      return made;
    });
    bench::check(table.flush().good(), "to write the table");
    return least;
  });
}

const std::array sides{bench::side("step", time_steps), bench::side("step_shapes", grid)};

}  // namespace steps
}  // namespace
