#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include <drover/generator.hpp>
#include <drover/os/linkage.hpp>
#include <drover/sweep/detail/search/layout.hpp>
#include <drover/sweep/detail/search/outcome.hpp>

namespace drover::detail::search {

/// What a search plans that has no count of trials.
inline constexpr std::size_t unlimited = SIZE_MAX;

/// All of `tpe` that does not depend on the config's type.
class tpe_state {
 public:
  DROVER_RUNTIME tpe_state(layout dimensions, std::size_t planned, std::uint64_t seed);

  [[nodiscard]] std::size_t planned() const noexcept { return planned_; }
  /// Scores that are known already are ranked again.
  DROVER_RUNTIME void aim(bool maximize);

  /// Keeps the next number for a config to start from, which `choose` then avoids.
  DROVER_RUNTIME void reserve(const location& start);
  /// That of the first config to start from that is not yet known, or else how many are known.
  [[nodiscard]] DROVER_RUNTIME std::size_t next_number() const;
  /// Whether `number` has a config to start from that was not yet known. It is now running.
  DROVER_RUNTIME bool take_start(std::size_t number);
  /// A new point for trial `number`, which is now running.
  DROVER_RUNTIME std::optional<point> choose(std::size_t number);

  DROVER_RUNTIME void adopt(const location& config);
  DROVER_RUNTIME void tell(const location& config, outcome end);

 private:
  enum class claim : bool { reserved, known };

  DROVER_RUNTIME void rank(const ranked& entry);
  [[nodiscard]] DROVER_RUNTIME std::optional<point> most_promising(generator random) const;
  [[nodiscard]] DROVER_RUNTIME std::optional<point> any_free(std::size_t number) const;

  layout layout_;
  std::size_t planned_;
  generator random_;
  bool maximize_ = false;
  std::vector<point> starts_;
  std::map<point, claim> taken_;
  std::vector<position> positions_;  // of each known trial, oldest first
  std::multimap<point, std::size_t> running_;
  std::vector<ranked> scored_;
  std::vector<ranked> best_;  // best first, and only as many as can count as good
};

}  // namespace drover::detail::search

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/detail/search/impl/tpe_state.ipp>
#endif
