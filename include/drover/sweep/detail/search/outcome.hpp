#pragma once

#include <cstddef>
#include <limits>
#include <vector>

namespace drover::detail::search {

/// How a trial ended. One that was not pruned has outlasted all that were.
struct outcome {
  double score = 0;
  int epochs = std::numeric_limits<int>::max();
  std::vector<double> others{};  ///< further objectives, of which less is better
  double excess = 0;             ///< by how much it breaks the bounds
};

struct ranked {
  std::size_t trial;
  outcome end;
};

}  // namespace drover::detail::search
