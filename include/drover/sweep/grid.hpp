#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/os/error.hpp>

namespace drover {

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

}  // namespace drover
