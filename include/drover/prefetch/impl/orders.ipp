#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/convert.hpp>
#include <drover/prefetch/orders.hpp>

namespace drover {

weighted::weighted(const tensor_ref& weights, std::optional<std::int64_t> draws)
    : totals_(std::make_shared<const std::vector<double>>(running_shares(weights))),
      draws_(draws.value_or(weights.numel())) {
  if (draws_ < 0) detail::fail("cannot draw ", draws_, " samples an epoch: give 0 or more");
}

std::vector<double> weighted::running_shares(const tensor_ref& weights) {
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

}  // namespace drover
