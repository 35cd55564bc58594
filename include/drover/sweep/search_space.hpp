#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <drover/generator.hpp>
#include <drover/sweep/detail/search/bound_space.hpp>
#include <drover/sweep/detail/search/domains.hpp>

namespace drover {

template <class Config>
class random_search;
template <class Config>
class tpe;
template <class Config>
class pbt;

/// The configs that a search may choose from:
///
///     drover::search_space<config>{}
///         .log_uniform(&config::lr, 1e-4, 0.1)
///         .choice(&config::layers, {1, 2})
///
/// A `field` is a pointer to a member, or for a nested one a function such as
/// `[](config& c) -> auto& { return c.adam.lr; }`. Bounds are included, and reals keep about six
/// digits. Each member that takes a field returns a larger space. It throws `error` if there is
/// nothing to draw from, if the field is searched already, or past 1,000 dimensions.
template <class Config>
class search_space {
  template <class Access>
  using field_t = detail::search::field_t<Access, Config>;
  using spacing = detail::search::spacing;

 public:
  /// No field is searched yet, and each has its default value.
  search_space() : space_(Config{}) {}
  /// The fields that are not searched are those of `base`.
  explicit search_space(Config base) : space_(std::move(base)) {}

  /// A real number.
  template <detail::search::accessor<Config> Access>
    requires std::floating_point<field_t<Access>>
  [[nodiscard]] search_space uniform(Access field, double low, double high) const {
    return with(field, detail::search::real_domain<field_t<Access>>(low, high, spacing::linear));
  }

  /// A real number above zero. Each factor of ten is as likely as any other.
  template <detail::search::accessor<Config> Access>
    requires std::floating_point<field_t<Access>>
  [[nodiscard]] search_space log_uniform(Access field, double low, double high) const {
    return with(field,
                detail::search::real_domain<field_t<Access>>(low, high, spacing::logarithmic));
  }

  /// A whole number.
  template <detail::search::accessor<Config> Access>
    requires std::integral<field_t<Access>>
  [[nodiscard]] search_space integer(Access field, field_t<Access> low,
                                     field_t<Access> high) const {
    return stepped(field, low, high, field_t<Access>{1});
  }

  /// A whole number above zero. Each factor of ten is about as likely as any other.
  template <detail::search::accessor<Config> Access>
    requires std::integral<field_t<Access>>
  [[nodiscard]] search_space log_integer(Access field, field_t<Access> low,
                                         field_t<Access> high) const {
    return with(
        field, detail::search::integer_domain<field_t<Access>>(low, high, 1, spacing::logarithmic));
  }

  /// One of the whole numbers `low`, `low + step`, ... that do not pass `high`.
  template <detail::search::accessor<Config> Access>
    requires std::integral<field_t<Access>>
  [[nodiscard]] search_space stepped(Access field, field_t<Access> low, field_t<Access> high,
                                     field_t<Access> step) const {
    return with(field, detail::search::integer_domain<field_t<Access>>(low, high, step));
  }

  /// One of the reals `low`, `low + step`, ... that do not pass `high`. They are as they would be
  /// written: three steps of 0.1 give 0.3.
  template <detail::search::accessor<Config> Access>
    requires std::floating_point<field_t<Access>>
  [[nodiscard]] search_space stepped(Access field, double low, double high, double step) const {
    return with(field, detail::search::real_domain<field_t<Access>>(low, high, step));
  }

  /// One of up to 1,000 values of any type; throws `error` if two are equal. `tpe` takes numbers
  /// that rise or fall to be a scale, on which neighbours score alike.
  template <detail::search::accessor<Config> Access>
  [[nodiscard]] search_space choice(Access field, std::vector<field_t<Access>> values) const {
    detail::search::choice_domain<field_t<Access>> domain(std::move(values));
    domain.require_distinct();
    return with(field, std::move(domain));
  }

  /// The dimensions of `then`, in the configs whose `field` has one of `values`. In the others
  /// their fields are those of this space's base. Throws `error` unless `field` is searched
  /// already, by a choice, an integer or steps, and can take each of `values`.
  template <detail::search::accessor<Config> Access>
  [[nodiscard]] search_space when(Access field, const std::vector<field_t<Access>>& values,
                                  const search_space& then) const {
    search_space larger = *this;
    larger.space_.add_where(space_.where(field, values), then.space_);
    return larger;
  }

  /// A `std::vector` of `shortest` to `longest` items, each searched by itself in `item`. A space
  /// of plain numbers takes `std::identity{}` for its field.
  template <detail::search::accessor<Config> Access, class Item>
    requires std::same_as<field_t<Access>, std::vector<Item>>
  [[nodiscard]] search_space list(Access field, std::size_t shortest, std::size_t longest,
                                  const search_space<Item>& item) const {
    search_space larger =
        with(field, detail::search::length_domain<Item>(shortest, longest, item.space_.base()));
    detail::search::condition long_enough{space_.dimensions().size(), {}};
    for (std::size_t n = shortest; n <= longest; ++n) long_enough.levels.push_back(n - shortest);
    for (std::size_t i = 0; i != longest; ++i) {
      if (i >= shortest) std::erase(long_enough.levels, i - shortest);
      larger.space_.add_part(long_enough, item.space_, [field, i](Config& config) {
        std::vector<Item>& items = std::invoke(field, config);
        return i < items.size() ? &items[i] : nullptr;
      });
    }
    return larger;
  }

  /// A `std::variant` that holds a value from one of `alternatives`. Throws `error` if two of them
  /// have the same type.
  template <detail::search::accessor<Config> Access, class... Types>
    requires(sizeof...(Types) > 0 && detail::instance_of<field_t<Access>, std::variant>)
  [[nodiscard]] search_space one_of(Access field,
                                    const search_space<Types>&... alternatives) const {
    using variant = field_t<Access>;
    search_space larger =
        with(field, detail::search::alternative_domain<variant>(
                        {variant(std::in_place_type<Types>, alternatives.space_.base())...}));
    detail::search::level index = 0;
    const auto add = [&]<class Type>(const search_space<Type>& alternative) {
      larger.space_.add_part(
          {space_.dimensions().size(), {index++}}, alternative.space_,
          [field](Config& config) { return std::get_if<Type>(&std::invoke(field, config)); });
    };
    (add(alternatives), ...);
    return larger;
  }

  /// A config drawn at random. Equal generators give equal configs.
  [[nodiscard]] Config sample(generator random) const {
    return space_.config_at(space_.dimensions().draw(random, 0));
  }

  /// A config near `from`. Each dimension is drawn afresh with probability `redraw`, or else moves
  /// within its bounds: a number is multiplied or divided by about `factor`, by one step at least,
  /// and a choice goes to a neighbour. The fields that are not searched stay as they are. Throws
  /// `error` unless `factor` is above 1 and `redraw` is from 0 to 1.
  [[nodiscard]] Config perturb(const Config& from, generator random, double factor,
                               double redraw) const {
    const detail::search::point before = space_.locate(from).nearest;
    return space_.moved(from, before, space_.dimensions().perturb(before, random, factor, redraw));
  }

 private:
  template <class>
  friend class search_space;
  friend random_search<Config>;
  friend tpe<Config>;
  friend pbt<Config>;

  template <class Access, class Domain>
  [[nodiscard]] search_space with(const Access& field, Domain domain) const {
    search_space larger = *this;
    larger.space_.add(field, std::move(domain));
    return larger;
  }

  detail::search::bound_space<Config> space_;
};

}  // namespace drover
