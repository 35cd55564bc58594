#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include <drover/generator.hpp>
#include <drover/sweep/detail/search/domains.hpp>
#include <drover/sweep/search_space.hpp>

namespace drover {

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
      : random_(seed), fields_(static_cast<std::int64_t>(space.space_.dimensions().size())) {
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
  using spacing = detail::search::spacing;

  template <class Member, class Domain>
  [[nodiscard]] random_search draw(Member field, const Domain& domain) const {
    const detail::search::scale values = domain.values();
    random_search next = *this;
    const generator stream = random_.fork(next.fields_++);
    for (std::int64_t i = 0; Config& config : next.configs_)
      config.*field = domain.at(values.draw(stream.fork(i++)));
    return next;
  }

  std::vector<Config> configs_;
  generator random_;
  std::int64_t fields_ = 0;
};

}  // namespace drover
