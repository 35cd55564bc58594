#pragma once

#include <concepts>
#include <optional>

namespace drover {

/// A search that chooses configs in the light of results.
///
/// `ask()` gives the next config, or nothing if there is none for now; the sweep ends when there is
/// none and no trial is running. `tell(config, score)` follows each trial, with NaN if it has no
/// score or failed. To continue a sweep, pass a newly constructed search. For each config that the
/// folder has, the sweep calls `ask()`, uses the recorded config in place of the answer, and tells
/// its score as usual.
template <class Search, class Config>
concept adaptive_search = requires(Search& search, const Config& config, double score) {
  { search.ask() } -> std::convertible_to<std::optional<Config>>;
  search.tell(config, score);
};

}  // namespace drover
