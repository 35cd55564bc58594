// Shuffled samples a second, delivered as torch::Tensors. The Python peers are in loaders.py, which
// makes the same data and checks it in the same way.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <future>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <ATen/CPUGeneratorImpl.h>
#include <torch/torch.h>

#include <drover/prefetch.hpp>
#include <drover/torch.hpp>

#include "../harness/side.hpp"

namespace {
namespace loaders {

/// Element `j` of sample `i` is `i * step + j`, modulo a prime, and the sample's label is `i`.
struct workload {
  std::int64_t samples = 0;
  drover::shape sample_shape;
  std::int64_t batch_size = 0;
  /// Less than a sample's size, it makes the samples windows on one series.
  std::optional<std::int64_t> window_step{};
  double noise = 0;

  static constexpr std::int64_t prime = 1021;

  static workload named(const std::string& name) {
    if (name == "rows_3k") return {.samples = 60'000, .sample_shape = {784}, .batch_size = 256};
    if (name == "windows") {
      return {.samples = 49'900, .sample_shape = {100, 3}, .batch_size = 128, .window_step = 3};
    }
    if (name == "noise") {
      return {.samples = 8192, .sample_shape = {4032, 2}, .batch_size = 256, .noise = 0.1};
    }
    return {.samples = 16'384, .sample_shape = {4032, 2}, .batch_size = 1024};
  }

  [[nodiscard]] std::int64_t width() const { return c10::multiply_integers(sample_shape); }
  [[nodiscard]] std::int64_t step() const { return window_step.value_or(width()); }
  [[nodiscard]] float value(std::int64_t sample, std::int64_t element) const {
    return static_cast<float>(((sample * step()) + element) % prime);
  }

  /// The samples as rows, or the series of which they are windows.
  [[nodiscard]] drover::shared_tensor inputs() const {
    drover::shape sizes = sample_shape;
    if (window_step) {
      sizes[0] += samples - 1;
    } else {
      sizes.insert(sizes.begin(), samples);
    }
    const drover::writable_tensor made = drover::arena{}.allocate<float>(sizes);
    std::int64_t element = 0;
    for (float& cell : made.values<float>()) cell = static_cast<float>(element++ % prime);
    return made.freeze();
  }
};

/// Checks one epoch's batches: every element in the warm-up, and otherwise each batch's last.
class inspector {
 public:
  inspector(const workload& work, bench::round kind)
      : work_(&work),
        seen_(kind == bench::round::warm_up ? static_cast<std::size_t>(work.samples) : 0) {}

  void operator()(const torch::Tensor& inputs, const torch::Tensor& labels) {
    look(inputs.const_data_ptr<float>(), labels.const_data_ptr<std::int64_t>(), labels.size(0));
  }

  void look(const float* inputs, const std::int64_t* labels, std::int64_t size) {
    const std::int64_t width = work_->width();
    const float last = inputs[(size * width) - 1] - work_->value(labels[size - 1], width - 1);
    bench::check(std::abs(last) <= 7 * work_->noise, "the sample that its label names");
    count_ += size;
    if (seen_.empty()) return;
    double squares = 0;
    for (std::int64_t row = 0; row != size; ++row) {
      bench::check(seen_.at(static_cast<std::size_t>(labels[row]))++ == 0, "no sample twice");
      for (std::int64_t j = 0; j != width; ++j) {
        const double error = *inputs++ - work_->value(labels[row], j);
        squares += error * error;
      }
    }
    const double spread = std::sqrt(squares / static_cast<double>(size * width));
    bench::check(std::abs(spread - work_->noise) <= 0.02 * work_->noise, "the data and its noise");
  }

  [[nodiscard]] std::int64_t count() const noexcept { return count_; }

  [[nodiscard]] std::int64_t finish() const {
    bench::check(count_ == work_->samples, "a whole epoch");
    return count_;
  }

 private:
  const workload* work_;
  std::vector<int> seen_;
  std::int64_t count_ = 0;
};

void queue(bench::arguments given) {
  const workload work = workload::named(given[0]);
  const drover::shared_tensor x = work.inputs();
  // A window's label is that of its last step.
  const std::int64_t length = work.window_step ? work.sample_shape[0] : 1;
  const drover::shared_tensor y =
      drover::to_shared(drover::arena{}, torch::arange(1 - length, work.samples));
  drover::prefetch_queue batches{
      work.window_step ? drover::windows(x, y, {.length = length, .horizon = 0})
                       : drover::rows(x, y),
      {.batch_size = work.batch_size, .shuffle = true, .threads = bench::cpus()},
      drover::gaussian_noise{.field = 0, .stddev = work.noise}};
  bench::serve(bench::counted(bench::cpus(), "thread"), [&, epoch = 0](bench::round kind) mutable {
    return bench::rate([&] {
      inspector inspect(work, kind);
      for (auto [inputs, labels] : drover::as_torch(batches.epoch(epoch++), torch::kCPU)) {
        inspect(inputs, labels);
      }
      return inspect.finish();
    });
  });
}

/// A round's figure is the sum of `rate_of(thread, round)` over as many threads as drover has.
template <class Rate>
void serve_on_threads(const std::string& what, const Rate& rate_of) {
  bench::serve(what + " on " + bench::counted(bench::cpus(), "thread"), [&](bench::round kind) {
    std::vector<std::future<double>> rates;
    while (std::ssize(rates) != bench::cpus()) {
      rates.push_back(
          std::async(std::launch::async, rate_of, static_cast<int>(rates.size()), kind));
    }
    double total = 0;
    for (auto& one : rates) total += one.get();
    return total;
  });
}

/// Each thread copies its share of one fixed permutation into one buffer, and hands nothing over.
void raw_gather(bench::arguments given) {
  const workload work = workload::named(given[0]);
  const drover::shared_tensor x = work.inputs();
  std::vector<std::int64_t> order(static_cast<std::size_t>(work.samples));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(std::random_device{}()));
  const int threads = bench::cpus();
  const std::int64_t width = work.width();
  const std::int64_t step = work.step();
  const torch::Tensor buffers = torch::zeros({threads, work.batch_size, width});

  const auto gather = [&](int thread, bench::round kind) {
    const float* const from = x.values<float>().data();
    auto* const to = buffers[thread].data_ptr<float>();
    return bench::rate([&] {
      inspector inspect(work, kind);
      for (std::int64_t at = thread * work.batch_size; at < work.samples;
           at += threads * work.batch_size) {
        const std::int64_t* const rows = order.data() + at;
        const std::int64_t size = std::min(work.batch_size, work.samples - at);
        for (std::int64_t row = 0; row != size; ++row) {
          std::memcpy(to + (row * width), from + (rows[row] * step),
                      static_cast<std::size_t>(width) * sizeof(float));
        }
        inspect.look(to, rows, size);
      }
      return inspect.count();
    });
  };
  serve_on_threads("a raw gather", gather);
}

/// LibTorch's noise alone, with nothing gathered.
void bare_normal(bench::arguments given) {
  const workload work = workload::named(given[0]);
  serve_on_threads("normal_ alone", [&](int thread, bench::round) {
    const at::Generator random =
        at::make_generator<at::CPUGeneratorImpl>(static_cast<std::uint64_t>(thread));
    const torch::Tensor buffer = torch::zeros({work.batch_size, work.width()});
    const double samples = bench::rate([&] { return buffer.normal_(0, 1, random).size(0); });
    bench::check(std::abs(buffer.std().item<double>() - 1) < 0.02, "normal noise");
    return samples;
  });
}

struct tensor_rows : torch::data::Dataset<tensor_rows> {
  tensor_rows(torch::Tensor x, torch::Tensor y) : inputs(std::move(x)), labels(std::move(y)) {}

  torch::data::Example<> get(std::size_t i) override {
    return {inputs[static_cast<std::int64_t>(i)], labels[static_cast<std::int64_t>(i)]};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return labels.size(0); }

  torch::Tensor inputs;
  torch::Tensor labels;
};

/// The second argument is the number of worker threads.
void torch_data(bench::arguments given) {
  const workload work = workload::named(given[0]);
  const auto loader = torch::data::make_data_loader(
      tensor_rows(drover::as_torch(work.inputs()), torch::arange(work.samples))
          .map(torch::data::transforms::Stack<>()),
      torch::data::DataLoaderOptions(static_cast<std::size_t>(work.batch_size))
          .workers(std::stoul(given[1])));
  bench::serve(bench::counted(std::stoi(given[1]), "worker"), [&](bench::round kind) {
    return bench::rate([&] {
      inspector inspect(work, kind);
      for (const auto& batch : *loader) inspect(batch.data, batch.target);
      return inspect.finish();
    });
  });
}

const std::array sides{bench::side("queue", queue), bench::side("raw_gather", raw_gather),
                       bench::side("bare_normal", bare_normal),
                       bench::side("torch_data", torch_data)};

}  // namespace loaders
}  // namespace
