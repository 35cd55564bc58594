// The CPU time that four models spend on noisy batches, with one feed or with a queue each.

#include <array>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <functional>
#include <optional>
#include <random>
#include <string_view>
#include <vector>

#include <drover/pool.hpp>
#include <drover/prefetch.hpp>

#include "harness/side.hpp"

namespace {
namespace feeds {

constexpr std::size_t models = 4;

/// Noise as a program would add it with the standard library alone.
struct standard_noise {
  void operator()(drover::field_refs batch, drover::generator& random) const {
    std::normal_distribution<float> noise;
    for (float& value : batch[0].values<float>()) value += noise(random);
  }
};

struct job {
  drover::shared_tensor data;
  std::optional<drover::shared_feed> feed;
  int epochs = 1;
  /// Timed rounds read one word of each batch, so that the time is the queue's.
  bool read_all = false;
};

struct usage {
  double cpu_seconds = 0;
  std::size_t checksum = 0;
};

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

template <class... Parts>
std::size_t read_epochs(const job& work, const Parts&... parts) {
  drover::prefetch_queue batches{
      drover::rows(work.data), {.batch_size = 64, .shuffle = true}, parts...};
  std::size_t checksum = 0;
  for (int epoch = 0; epoch != work.epochs; ++epoch) {
    for (auto [inputs] : batches.epoch(epoch)) {
      const std::string_view bytes(reinterpret_cast<const char*>(inputs.data()),
                                   work.read_all ? inputs.nbytes() : 8);
      checksum = (checksum * 31) + std::hash<std::string_view>{}(bytes);
    }
  }
  return checksum;
}

/// The gang serves only to start the models together.
template <class Noise>
usage model(const drover::gang& all, const job& work) {
  all.barrier();
  const double start = cpu_seconds();
  const std::size_t checksum =
      work.feed ? read_epochs(work, Noise{}, *work.feed) : read_epochs(work, Noise{});
  return {.cpu_seconds = cpu_seconds() - start, .checksum = checksum};
}

/// Milliseconds of CPU for one epoch of all the models. The argument is "feed" or "private".
template <class Noise, int Epochs>
void run_models(bench::arguments given) {
  const drover::writable_tensor series = drover::arena{}.allocate<float>({8192, 128, 16});
  drover::generator random(1);
  for (float& value : series.values<float>()) value = static_cast<float>(random.uniform());
  const drover::shared_tensor data = series.freeze();

  drover::process_pool pool{{.workers = models, .devices = "cpu"}};
  bench::serve("4 workers", [&](bench::round kind) {
    job work{.data = data, .feed = {}, .epochs = Epochs, .read_all = kind == bench::round::warm_up};
    const std::size_t expected = read_epochs(work, Noise{});
    if (given[0] == "feed") work.feed.emplace(drover::arena{});
    double total = 0;
    for (const usage& one : drover::launch<model<Noise>>(pool, {.size = models}, work).get()) {
      bench::check(one.checksum == expected, "the batches of a private queue");
      total += one.cpu_seconds;
    }
    return 1000 * total / Epochs;
  });
}

const std::array sides{
    bench::side("standard_noise_models", run_models<standard_noise, 2>),
    bench::side("gaussian_noise_models", run_models<drover::gaussian_noise, 20>)};

}  // namespace feeds
}  // namespace
