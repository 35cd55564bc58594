#pragma once

// What a search is, and the two that choose their configs ahead.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/sweep/detail/search/domains.hpp>
#include <drover/sweep/search_space.hpp>

namespace drover {
namespace detail::trials {
struct search_access;
}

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

/// A range of configs, with every combination of the values given:
///
///     drover::grid<config>().vary(&config::lr, {0.1, 0.01}).vary(&config::hidden, {32, 64})
template <class Config>
class grid {
 public:
  /// The fields that do not vary are those of `base`.
  explicit grid(Config base = {}) { configs_.push_back(std::move(base)); }

  /// A larger grid, in which `field` changes fastest. Throws `error` if there are no values.
  template <class Field>
  [[nodiscard]] grid vary(Field Config::* field,
                          const std::type_identity_t<std::vector<Field>>& values) const {
    if (values.empty()) detail::fail("each field of a grid needs at least one value");
    std::vector<Config> combined;
    for (const Config& config : configs_) {
      for (const Field& value : values) combined.emplace_back(config).*field = value;
    }
    grid larger(configs_.front());
    larger.configs_ = std::move(combined);
    return larger;
  }

  [[nodiscard]] auto begin() const noexcept { return configs_.begin(); }
  [[nodiscard]] auto end() const noexcept { return configs_.end(); }
  /// The number of combinations.
  [[nodiscard]] std::size_t size() const noexcept { return configs_.size(); }

 private:
  std::vector<Config> configs_;
};

/// A range of configs, with some fields drawn at random:
///
///     drover::random_search<config>(27).log_uniform(&config::lr, 1e-4, 0.1)
///
/// A seed always gives the same configs, and a larger count begins with those of a smaller. Each
/// member returns a new search, and throws `error` if there is nothing to draw from.
template <class Config>
class random_search {
 public:
  /// The fields that are not drawn are those of `base`.
  explicit random_search(std::size_t count, std::uint64_t seed = 0, const Config& base = {})
      : configs_(count, base), random_(seed) {}

  /// Draws from `space`. Its dimensions give what the same calls to the members below would.
  random_search(const search_space<Config>& space, std::size_t count, std::uint64_t seed = 0)
      : logarithmic_(space.space_.logarithmic_pairs()),
        random_(seed),
        fields_(static_cast<std::int64_t>(space.space_.dimensions().size())) {
    configs_.reserve(count);
    for (std::int64_t i = 0; configs_.size() != count; ++i) {
      configs_.push_back(space.space_.config_at(space.space_.dimensions().draw(random_, i)));
    }
  }

  /// Draws a real number from `low` to `high`.
  template <std::floating_point Field, std::same_as<Config> Struct>
  [[nodiscard]] random_search uniform(Field Struct::* field, double low, double high) const {
    return draw(field, detail::search::real_domain<Field>(low, high, spacing::linear));
  }

  /// Draws a real number above zero. Each factor of ten is as likely as any other.
  template <std::floating_point Field, std::same_as<Config> Struct>
  [[nodiscard]] random_search log_uniform(Field Struct::* field, double low, double high) const {
    return draw(field, detail::search::real_domain<Field>(low, high, spacing::logarithmic));
  }

  /// Draws a whole number. Both bounds are included.
  template <std::integral Field, std::same_as<Config> Struct>
  [[nodiscard]] random_search integer(Field Struct::* field, std::type_identity_t<Field> low,
                                      std::type_identity_t<Field> high) const {
    return draw(field, detail::search::integer_domain<Field>(low, high, Field{1}));
  }

  /// Draws one of `values`, each as likely as any other.
  template <class Field, std::same_as<Config> Struct>
  [[nodiscard]] random_search choice(Field Struct::* field,
                                     const std::type_identity_t<std::vector<Field>>& values) const {
    return draw(field, detail::search::choice_domain<Field>(values));
  }

  [[nodiscard]] auto begin() const noexcept { return configs_.begin(); }
  [[nodiscard]] auto end() const noexcept { return configs_.end(); }
  /// The number of configs.
  [[nodiscard]] std::size_t size() const noexcept { return configs_.size(); }

 private:
  friend detail::trials::search_access;
  using spacing = detail::search::spacing;

  [[nodiscard]] const auto& logarithmic_pairs() const noexcept { return logarithmic_; }

  template <class Member, class Domain>
  [[nodiscard]] random_search draw(Member field, const Domain& domain) const {
    const detail::search::scale values = domain.values();
    random_search next = *this;
    const generator stream = random_.fork(next.fields_++);
    for (std::int64_t i = 0; Config& config : next.configs_)
      config.*field = domain.at(values.draw(stream.fork(i++)));
    if (values.logarithmic() && !configs_.empty()) {
      auto& [low, high] = next.logarithmic_.emplace_back(configs_.front(), configs_.front());
      low.*field = domain.at(values.first());
      high.*field = domain.at(values.from_unit(1));
    }
    return next;
  }

  std::vector<Config> configs_;
  std::vector<std::pair<Config, Config>> logarithmic_;  // as `config_supply` has them
  generator random_;
  std::int64_t fields_ = 0;
};

}  // namespace drover
