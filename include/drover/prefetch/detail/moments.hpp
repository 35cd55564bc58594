#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include <drover/io/dtype.hpp>

namespace drover::detail::folds {

/// The mean and the variance of each of some features. They are summed about the first values, so
/// that a small signal on a large offset is not rounded away.
class moments {
 public:
  explicit moments(std::size_t features) : origin_(features), sum_(features), squares_(features) {}

  /// Forgets the rest, and takes these values: cycles in which each feature lasts for `run`.
  void measure(std::span<const double> values, std::size_t run) {
    const std::size_t cycle = origin_.size() * run;
    count_ = static_cast<double>(values.size()) / static_cast<double>(origin_.size());
    for (std::size_t f = 0; f != origin_.size(); ++f) {
      const double origin = values[f * run];
      double sum = 0;
      double squares = 0;
      for (std::size_t within = f * run; within != (f + 1) * run; ++within) {
        for (std::size_t at = within; at < values.size(); at += cycle) {
          sum += values[at] - origin;
          squares += (values[at] - origin) * (values[at] - origin);
        }
      }
      origin_[f] = origin, sum_[f] = sum, squares_[f] = squares;
    }
  }

  void add(const moments& more) {
    if (count_ == 0) origin_ = more.origin_;
    for (std::size_t f = 0; f != origin_.size(); ++f) {
      const double shift = more.origin_[f] - origin_[f];
      sum_[f] += more.sum_[f] + (more.count_ * shift);
      squares_[f] += more.squares_[f] + (shift * ((2 * more.sum_[f]) + (more.count_ * shift)));
    }
    count_ += more.count_;
  }

  [[nodiscard]] bool is_finite() const {
    return std::ranges::all_of(squares_, [](double each) { return std::isfinite(each); });
  }

  [[nodiscard]] std::vector<double> means() const {
    std::vector<double> all = origin_;
    for (std::size_t f = 0; f != all.size(); ++f) all[f] += sum_[f] / count_;
    return all;
  }

  /// It is 1 for a feature that varies only by the rounding of its `type`.
  [[nodiscard]] std::vector<double> deviations(dtype type) const {
    const double rounding = type == dtype::float32 ? std::numeric_limits<float>::epsilon()
                                                   : 16 * std::numeric_limits<double>::epsilon();
    std::vector<double> all = means();
    for (std::size_t f = 0; f != all.size(); ++f) {
      const double variance = (squares_[f] / count_) - std::pow(sum_[f] / count_, 2);
      all[f] = variance > std::pow(2 * rounding * all[f], 2) ? std::sqrt(variance) : 1;
    }
    return all;
  }

 private:
  double count_ = 0;  // of each feature's values
  std::vector<double> origin_;
  std::vector<double> sum_;
  std::vector<double> squares_;
};

}  // namespace drover::detail::folds
