#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <drover/sweep/detail/search/domains.hpp>
#include <drover/sweep/detail/search/scale.hpp>

namespace drover::detail::search {

/// A pointer to a member of `Config`, or a function that returns a reference into one.
template <class Access, class Config>
concept accessor = requires(const Access& access, Config& config) {
  requires std::is_lvalue_reference_v<decltype(std::invoke(access, config))>;
  std::invoke(access, config) = std::invoke(access, config);
};

template <class Access, class Config>
using field_t = std::remove_reference_t<std::invoke_result_t<const Access&, Config&>>;

/// The bytes that a field takes in one config, by which two accessors are compared.
struct footprint {
  const void* begin = nullptr;
  const void* end = nullptr;

  template <class Field>
  static footprint of(const Field& field) noexcept {
    return {std::addressof(field), std::addressof(field) + 1};
  }
  [[nodiscard]] bool overlaps(const footprint& other) const noexcept {
    return std::less{}(begin, other.end) && std::less{}(other.begin, end);
  }
  bool operator==(const footprint&) const = default;
};

/// What becomes of the items of a list, or the value in a variant, when it is written.
enum class parts : bool { replaced, kept };

/// Joins one dimension to a config. No config here is const, since an accessor need not take one.
template <class Config>
class binding {
 public:
  virtual ~binding() = default;

  [[nodiscard]] virtual std::optional<reading> read(Config& config) const = 0;
  virtual void write(Config& config, level value, parts old) const = 0;
  /// Gives the field the value that it has while its dimension is not active.
  virtual void reset(Config& config, Config& base) const = 0;
  /// Empty for what lies inside a list or a variant.
  [[nodiscard]] virtual footprint place(Config& config) const = 0;
  /// Whether a level decides the whole field.
  [[nodiscard]] virtual bool whole() const noexcept = 0;
};

template <class Config, class Access, class Domain>
class field_binding final : public binding<Config> {
 public:
  field_binding(Access access, Domain domain)
      : access_(std::move(access)), domain_(std::move(domain)) {}

  [[nodiscard]] std::optional<reading> read(Config& config) const override {
    return domain_.locate(field(config));
  }
  void write(Config& config, level value, [[maybe_unused]] parts old) const override {
    if constexpr (shapes) {
      if (old == parts::kept) return domain_.reshape(field(config), value);
    }
    field(config) = domain_.at(value);
  }
  void reset(Config& config, Config& base) const override { field(config) = field(base); }
  [[nodiscard]] footprint place(Config& config) const override {
    return footprint::of(field(config));
  }
  [[nodiscard]] bool whole() const noexcept override { return !shapes; }

 private:
  static constexpr bool shapes = shaping<Domain, field_t<Access, Config>>;

  field_t<Access, Config>& field(Config& config) const { return std::invoke(access_, config); }

  Access access_;
  Domain domain_;
};

/// A dimension of a list's item or a variant's value. `find` gives null if the config lacks that.
template <class Config, class Part, class Find>
class part_binding final : public binding<Config> {
 public:
  part_binding(Find find, std::shared_ptr<const binding<Part>> inner, Part base)
      : find_(std::move(find)), inner_(std::move(inner)), base_(std::move(base)) {}

  [[nodiscard]] std::optional<reading> read(Config& config) const override {
    Part* const part = find_(config);
    return part ? inner_->read(*part) : std::nullopt;
  }
  void write(Config& config, level value, parts old) const override {
    if (Part* const part = find_(config)) inner_->write(*part, value, old);
  }
  void reset(Config& config, Config& /*base*/) const override {
    Part base = base_;
    if (Part* const part = find_(config)) inner_->reset(*part, base);
  }
  [[nodiscard]] footprint place(Config& /*config*/) const override { return {}; }
  [[nodiscard]] bool whole() const noexcept override { return false; }

 private:
  Find find_;
  std::shared_ptr<const binding<Part>> inner_;
  Part base_;
};

}  // namespace drover::detail::search
