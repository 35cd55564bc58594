#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include <drover/prefetch/generator.hpp>
#include <drover/sweep/detail/search/layout.hpp>
#include <drover/sweep/detail/search/parzen.hpp>

namespace drover::detail::search {

/// Two densities, one of the good trials and one of the rest.
class tpe_model {
 public:
  static constexpr std::size_t random_trials = 10;
  static constexpr std::size_t candidates = 24;
  static constexpr std::size_t most_good = 25;
  static constexpr std::size_t most_others = 1000;

  static std::size_t good_count(std::size_t scored) {
    return std::min((scored + 9) / 10, most_good);
  }

  /// `good` has indices of `trials`, best first.
  tpe_model(const layout& dimensions, std::span<const position> trials,
            std::span<const std::size_t> good)
      : good_(dimensions, widths(dimensions, good.size())),
        others_(dimensions, widths(dimensions, good.size())) {
    good_.add_flat(1);
    others_.add_flat(1);
    for (const std::size_t trial : good) good_.add(trials[trial], 1);
    for (std::size_t i = trials.size() - std::min(trials.size(), most_others); i != trials.size();
         ++i) {
      if (std::ranges::find(good, i) == good.end()) others_.add(trials[i], 1);
    }
  }

  [[nodiscard]] point draw(generator& random) const { return good_.draw(random); }

  [[nodiscard]] double promise(const position& at) const {
    return good_.log_density(at) - others_.log_density(at);
  }

 private:
  static std::vector<double> widths(const layout& dimensions, std::size_t good) {
    std::vector<double> each(dimensions.size(), 1 / static_cast<double>(good + 2));
    return each;
  }

  parzen good_;
  parzen others_;
};

}  // namespace drover::detail::search
