#pragma once

// A stack beside the separate modules of LibTorch that it stands for.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include <torch/torch.h>

#include <drover/generator.hpp>
#include <drover/stack.hpp>

#include "support/catch_after_torch.hpp"

namespace stacked {

namespace nn = torch::nn;
namespace stack = drover::stack;
using Catch::Matchers::ContainsSubstring;
using torch::Tensor;

inline std::vector<std::uint64_t> seeds_for(std::int64_t count) {
  std::vector<std::uint64_t> seeds(static_cast<std::size_t>(count));
  std::iota(seeds.begin(), seeds.end(), 100);
  return seeds;
}

/// What `make()` gives after each member's seed.
template <class Make>
auto one_by_one(std::int64_t count, Make make) {
  std::vector<decltype(make())> all;
  for (const std::uint64_t seed : seeds_for(count)) {
    torch::manual_seed(seed);
    all.push_back(make());
  }
  return all;
}

/// To 1e-4 of the largest element, or of `least_scale` where all of them nearly cancel.
inline void require_close(const Tensor& got, const Tensor& wanted, double least_scale = 0.05) {
  REQUIRE(got.sizes() == wanted.sizes());
  const double scale = std::max(wanted.abs().max().item<double>(), least_scale);
  REQUIRE((got - wanted).abs().max().item<double>() <= 1e-4 * scale);
}

/// While it lives, stacks use this form of the kernel, or LibTorch's operators if it is null.
class forced_dense_form {
 public:
  explicit forced_dense_form(const drover::detail::kernels::dense_form* form)
      : before_(std::exchange(drover::detail::stacks::chosen_dense_form(), form)) {}
  forced_dense_form(const forced_dense_form&) = delete;
  forced_dense_form& operator=(const forced_dense_form&) = delete;
  ~forced_dense_form() { drover::detail::stacks::chosen_dense_form() = before_; }

  static auto all() {
    auto forms = drover::detail::kernels::supported_dense_forms();
    forms.push_back(nullptr);
    return forms;
  }

 private:
  const drover::detail::kernels::dense_form* before_;
};

}  // namespace stacked
