// A pipeline of channels: two workers make tensors, and a third summarises them as they arrive.

#include <array>
#include <cstdint>
#include <exception>
#include <iostream>
#include <numeric>
#include <span>
#include <vector>

#include <drover/pool.hpp>

namespace {

struct summary {
  std::int64_t length = 0;
  double mean = 0;
};

/// The tensor is made in shared memory, so sending it copies no element.
void make_ramps(const drover::channel<std::int64_t>& lengths,
                const drover::channel<drover::shared_tensor>& ramps) {
  const drover::arena arena;
  while (const auto length = lengths.receive()) {
    const drover::writable_tensor ramp = arena.allocate<double>({*length});
    const std::span values = ramp.values<double>();
    std::iota(values.begin(), values.end(), 0.0);
    ramps.send(ramp.freeze());
  }
}

std::vector<summary> summarise(const drover::channel<drover::shared_tensor>& ramps) {
  std::vector<summary> all;
  while (const auto ramp = ramps.receive()) {
    const std::span values = ramp->values<double>();
    const double sum = std::accumulate(values.begin(), values.end(), 0.0);
    all.push_back({.length = ramp->numel(), .mean = sum / static_cast<double>(values.size())});
  }
  return all;
}

}  // namespace

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  drover::process_pool pool{{.workers = 3}};

  const drover::channel<std::int64_t> lengths(8);
  for (std::int64_t length = 10; length <= 1'000'000; length *= 10) lengths.send(length);
  lengths.close();

  // The makers wait whenever two tensors are unread, which bounds the memory in use.
  const drover::channel<drover::shared_tensor> ramps(2);
  auto summaries = pool.submit<summarise>(ramps);
  std::array makers{pool.submit<make_ramps>(lengths, ramps),
                    pool.submit<make_ramps>(lengths, ramps)};
  for (auto& maker : makers) maker.get();
  ramps.close();

  for (const summary& each : summaries.get()) {
    std::cout << each.length << " values with a mean of " << each.mean << '\n';
  }
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
