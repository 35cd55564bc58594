#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/search/binding.hpp>
#include <drover/sweep/detail/search/layout.hpp>

namespace drover::detail::search {

/// A layout with a binding for each dimension, which turns points into configs and back.
template <class Config>
class bound_space {
 public:
  explicit bound_space(Config base) : base_(std::move(base)) {}

  [[nodiscard]] const layout& dimensions() const noexcept { return layout_; }
  [[nodiscard]] const Config& base() const noexcept { return base_; }

  template <class Access, class Domain>
  void add(Access field, Domain domain) {
    layout_.add(domain.values());
    bindings_.push_back(std::make_shared<field_binding<Config, Access, Domain>>(std::move(field),
                                                                                std::move(domain)));
    require_apart(bindings_.size() - 1);
  }

  /// Adds dimensions of the same config.
  void add_where(const condition& only_if, const bound_space& more) {
    const std::size_t first = bindings_.size();
    layout_.add(more.layout_, only_if);
    bindings_.insert(bindings_.end(), more.bindings_.begin(), more.bindings_.end());
    require_apart(first);
  }

  /// Adds the dimensions of the part that `find` points to.
  template <class Part, class Find>
  void add_part(const condition& only_if, const bound_space<Part>& part, const Find& find) {
    layout_.add(part.layout_, only_if);
    for (const auto& inner : part.bindings_) {
      bindings_.push_back(
          std::make_shared<part_binding<Config, Part, Find>>(find, inner, part.base_));
    }
  }

  /// The condition that `field` has one of `values`. Throws `error` if it never could.
  template <class Access, class Field>
  [[nodiscard]] condition where(const Access& field, const std::vector<Field>& values) const {
    if (values.empty()) fail("when needs at least one value");
    Config probe = base_;
    condition only_if{dimension_at(footprint::of(std::invoke(field, probe)), probe), {}};
    for (const Field& value : values) {
      std::invoke(field, probe) = value;
      const std::optional<reading> found = bindings_[only_if.parent]->read(probe);
      if (!found || !found->exact) {
        fail("value ", only_if.levels.size(), " of when is not one that its field is given: ",
             "correct it, or add it to the field's values");
      }
      only_if.levels.push_back(found->nearest);
    }
    return only_if;
  }

  [[nodiscard]] location locate(Config config) const {
    location found{point(bindings_.size())};
    for (std::size_t d = 0; d != bindings_.size(); ++d) {
      if (!layout_.active(d, found.nearest)) continue;
      const std::optional<reading> value = bindings_[d]->read(config);
      if (value) found.nearest[d] = value->nearest;
      found.exact = found.exact && value && value->exact;
    }
    return found;
  }

  [[nodiscard]] Config config_at(const point& at) const {
    Config config = base_;
    for (std::size_t d = 0; d != at.size(); ++d) {
      if (at[d]) bindings_[d]->write(config, *at[d], parts::replaced);
    }
    return config;
  }

  /// Takes a config from its point to another, and leaves all else in it alone.
  [[nodiscard]] Config moved(Config config, const point& from, const point& to) const {
    Config base = base_;
    for (std::size_t d = to.size(); d-- != 0;) {
      if (!to[d] && layout_.active(d, from)) bindings_[d]->reset(config, base);
    }
    for (std::size_t d = 0; d != to.size(); ++d) {
      if (to[d]) bindings_[d]->write(config, *to[d], from[d] ? parts::kept : parts::replaced);
    }
    return config;
  }

  /// The point that is nearest to a config, with that config's other fields and with the base's.
  [[nodiscard]] std::pair<Config, Config> on_both_bases(const Config& config) const {
    const point at = locate(config).nearest;
    return {moved(config, at, at), config_at(at)};
  }

  /// For each logarithmic dimension, two configs that differ in it alone.
  [[nodiscard]] std::vector<std::pair<Config, Config>> logarithmic_pairs() const {
    std::vector<std::pair<Config, Config>> pairs;
    for (std::size_t d = 0; d != layout_.size(); ++d) {
      if (!layout_[d].logarithmic()) continue;
      point at = layout_.first_with(d);
      Config low = config_at(at);
      at[d] = layout_[d].from_unit(1);
      pairs.emplace_back(std::move(low), config_at(at));
    }
    return pairs;
  }

 private:
  template <class>
  friend class bound_space;

  /// The one dimension that a condition on this field can mean.
  std::size_t dimension_at(const footprint& field, Config& probe) const {
    std::vector<std::size_t> found;
    for (std::size_t d = 0; d != bindings_.size(); ++d) {
      if (bindings_[d]->place(probe) == field) found.push_back(d);
    }
    if (found.size() != 1 || !bindings_[found[0]]->whole() || layout_[found[0]].continuous()) {
      fail("when needs a field that this space already searches, once, as a choice, an integer ",
           "or in steps: add that dimension first");
    }
    return found[0];
  }

  /// Throws `error` if a dimension from `first` on could overwrite an earlier one.
  void require_apart(std::size_t first) const {
    Config probe = base_;
    for (std::size_t added = first; added != bindings_.size(); ++added) {
      const footprint field = bindings_[added]->place(probe);
      for (std::size_t d = 0; d != first; ++d) {
        if (field.overlaps(bindings_[d]->place(probe)) && !layout_.exclusive(d, added)) {
          fail("a search space sets one field twice: remove one of the two dimensions, or put ",
               "them under conditions that exclude each other");
        }
      }
    }
  }

  Config base_;
  layout layout_;
  std::vector<std::shared_ptr<const binding<Config>>> bindings_;
};

}  // namespace drover::detail::search
