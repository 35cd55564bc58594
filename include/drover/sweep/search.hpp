#pragma once

#include <concepts>
#include <optional>

namespace drover {

/// A search that chooses configs in the light of results.
///
/// `ask()` gives the next config, or nothing if there is none for now; the sweep ends when there is
/// none and no trial is running. `tell(config, score)` follows each trial, with NaN if it has no
/// score or failed. When a sweep is continued, each recorded trial takes the place of one answer
/// of `ask()`, and is told as usual.
template <class Search, class Config>
concept adaptive_search = requires(Search& search, const Config& config, double score) {
  { search.ask() } -> std::convertible_to<std::optional<Config>>;
  search.tell(config, score);
};

}  // namespace drover
