#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/os/linkage.hpp>
#include <drover/prefetch/order.hpp>

namespace drover {

/// Draws samples with replacement, each in proportion to its weight.
class weighted {
 public:
  /// `weights` is a vector or tensor with one number for each sample. An epoch has `draws`
  /// samples, by default as many as there are weights. Throws `error` unless the weights are
  /// finite, none is negative and some are positive.
  DROVER_RUNTIME explicit weighted(const tensor_ref& weights,
                                   std::optional<std::int64_t> draws = {});

  /// One epoch's draws; see `sample_order`. Throws `error` unless there are `samples` weights.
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
  DROVER_RUNTIME static std::vector<double> running_shares(const tensor_ref& weights);

  std::shared_ptr<const std::vector<double>> totals_;
  std::int64_t draws_;
};

static_assert(sample_order<weighted>);

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/impl/weighted.ipp>
#endif
