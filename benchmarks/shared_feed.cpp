// The CPU time that four models spend on noisy batches, with a queue each and with one feed.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <exception>
#include <functional>
#include <iomanip>
#include <iostream>
#include <optional>
#include <random>
#include <stdexcept>
#include <string_view>
#include <vector>

#include <drover/pool.hpp>
#include <drover/prefetch.hpp>

namespace {

constexpr std::size_t models = 4;
constexpr std::size_t rounds = 5;
constexpr std::int64_t batch_size = 64;
const drover::shape data_shape{8192, 128, 16};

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
  /// Timed runs read one word of each batch, so that the time is the queue's.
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
      drover::rows(work.data), {.batch_size = batch_size, .shuffle = true}, parts...};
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

template <class Noise>
usage run_models(drover::process_pool<>& pool, const job& work) {
  const std::vector<usage> each = drover::launch<model<Noise>>(pool, {.size = models}, work).get();
  usage total{.checksum = each.front().checksum};
  for (const usage& one : each) {
    if (one.checksum != total.checksum) throw std::runtime_error("models saw different batches");
    total.cpu_seconds += one.cpu_seconds;
  }
  return total;
}

void print(std::string_view label, std::vector<double> figures, std::string_view unit) {
  std::ranges::sort(figures);
  std::cout << "  " << std::left << std::setw(16) << label << std::right << std::fixed
            << std::setprecision(1) << std::setw(8) << figures[figures.size() / 2] << unit << " ("
            << figures.front() << " to " << figures.back() << ")\n";
}

template <class Noise>
void compare(drover::process_pool<>& pool, const drover::shared_tensor& data, std::string_view name,
             int epochs) {
  std::vector<double> alone_ms;
  std::vector<double> shared_ms;
  std::vector<double> percent;
  std::vector<double> made;
  for (std::size_t round = 0; round <= rounds; ++round) {
    const bool checking = round == 0;
    job work{.data = data, .feed = {}, .epochs = checking ? 2 : epochs, .read_all = checking};
    const usage alone = run_models<Noise>(pool, work);
    work.feed.emplace(drover::arena{});
    const usage shared = run_models<Noise>(pool, work);
    if (shared.checksum != alone.checksum) throw std::runtime_error("the feed changed a batch");
    if (checking) continue;
    const drover::feed_stats stats = work.feed->stats();
    alone_ms.push_back(1000 * alone.cpu_seconds);
    shared_ms.push_back(1000 * shared.cpu_seconds);
    percent.push_back(100 * shared.cpu_seconds / alone.cpu_seconds);
    made.push_back(100.0 * static_cast<double>(stats.made) / static_cast<double>(stats.served));
  }
  std::cout << name << ", " << epochs << " epochs\n";
  print("private queues", alone_ms, " ms");
  print("one feed", shared_ms, " ms");
  print("feed / private", percent, " %");
  print("made / served", made, " %");
}

}  // namespace

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  const drover::writable_tensor series = drover::arena{}.allocate<float>(data_shape);
  drover::generator random(1);
  for (float& value : series.values<float>()) value = static_cast<float>(random.uniform());
  const drover::shared_tensor data = series.freeze();

  drover::process_pool pool{{.workers = models, .devices = "cpu"}};
  std::cout << "CPU time of " << models << " models that read shuffled, noisy batches of "
            << data.slice(0, 0, batch_size).nbytes() / 1024 << " KiB: the median of " << rounds
            << " runs, and their range\n";
  compare<drover::gaussian_noise>(pool, data, "drover::gaussian_noise", 20);
  compare<standard_noise>(pool, data, "std::normal_distribution", 3);
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
