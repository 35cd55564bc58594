#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <drover/sweep/trial.hpp>

namespace support {

/// A trial with no sweep around it. `hear` gets the news that a sweep would.
inline drover::trial lone_trial(
    drover::detail::trials::trial_order order,
    const std::function<void(const drover::detail::trials::progress_record&)>& hear = {}) {
  using namespace drover::detail::trials;
  return trial_access::make(std::make_shared<group_state>(
      group_order{.members = {std::move(order)}}, 1, [hear](const bulletin& message) {
        for (const progress_record& news : message.news) {
          if (hear) hear(news);
        }
        return std::vector<ruling>();
      }));
}

}  // namespace support
