#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/io/dtype.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/convert.hpp>
#include <drover/prefetch/generator.hpp>
#include <drover/prefetch/order.hpp>

namespace drover {

/// Draws samples with replacement, each in proportion to its weight.
class weighted {
 public:
  /// `weights` is a vector or tensor with one number for each sample. An epoch has `draws`
  /// samples, by default as many as there are weights. Throws `error` unless the weights are
  /// finite, none is negative and some are positive.
  explicit weighted(const tensor_ref& weights, std::optional<std::int64_t> draws = {})
      : totals_(std::make_shared<const std::vector<double>>(running_shares(weights))),
        draws_(draws.value_or(weights.numel())) {
    if (draws_ < 0) detail::fail("cannot draw ", draws_, " samples an epoch: give 0 or more");
  }

  [[nodiscard]] auto arrange(std::int64_t samples, std::int64_t /*epoch*/,
                             generator& random) const {
    if (samples != std::ssize(*totals_)) {
      detail::fail("there are ", totals_->size(), " weights for ", samples,
                   " samples: give one for each");
    }
    struct lottery {
      std::shared_ptr<const std::vector<double>> totals;
      std::int64_t count;
      generator tickets;
      [[nodiscard]] std::int64_t size() const noexcept { return count; }
      std::int64_t operator[](std::int64_t position) const {
        return std::ranges::upper_bound(*totals, tickets.fork(position).uniform()) -
               totals->begin();
      }
    };
    return lottery{.totals = totals_, .count = draws_, .tickets = generator(random())};
  }

 private:
  /// Running totals that end at exactly 1.
  static std::vector<double> running_shares(const tensor_ref& weights) {
    std::vector<double> totals;
    double total = 0;
    detail::visit_dtype(weights.dtype(), [&]<class T>(std::type_identity<T>) {
      if constexpr (detail::real_element<T>) {
        const auto weight = weights.view<T, 1>();
        for (std::int64_t i = 0; i != weight.size(0); ++i) {
          const auto value = detail::convert<double>(weight(i));
          total += value;
          if (value < 0 || !std::isfinite(total)) {
            detail::fail("sample ", i, " has weight ", value,
                         ": weights must be 0 or more, with a finite sum");
          }
          totals.push_back(total);
        }
      }
    });
    if (total == 0) detail::fail("a weighted order needs at least one real weight above 0");
    for (double& share : totals) share /= total;
    return totals;
  }

  std::shared_ptr<const std::vector<double>> totals_;
  std::int64_t draws_;
};

static_assert(sample_order<weighted>);

}  // namespace drover
