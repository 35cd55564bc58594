#pragma once

// The user's function that builds a model, with its types erased.

#include <concepts>
#include <functional>
#include <string>
#include <type_traits>

#include <drover/sweep/describe_config.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/train/learner.hpp>

namespace drover::detail::fits {

/// Each takes a config as JSON.
struct builder {
  std::function<learner(const trials::json&, const fit_context&)> make;
  std::function<std::string(const trials::json&)> describe;
};

/// Of a function that takes a `Config`, perhaps a context, and then `Parameters`.
template <class Config, bool TakesContext, class... Parameters>
struct signature {
  using config = Config;

  template <auto Make>
  static learner call(const Config& settings, const fit_context& context,
                      const Parameters&... arguments) {
    if constexpr (TakesContext) {
      return Make(settings, context, arguments...);
    } else {
      return Make(settings, arguments...);
    }
  }

  template <auto Make>
  static builder bind(const Parameters&... arguments) {
    return {[arguments...](const trials::json& settings, const fit_context& context) {
              return call<Make>(trials::decode<Config>(settings), context, arguments...);
            },
            [](const trials::json& settings) {
              return describe_config(trials::decode<Config>(settings));
            }};
  }
};

template <class Config, class... Parameters>
signature<std::remove_cvref_t<Config>, false, std::remove_cvref_t<Parameters>...> signature_of(
    learner (*)(Config, Parameters...));

template <class Config, class Context, class... Parameters>
  requires std::same_as<std::remove_cvref_t<Context>, fit_context>
signature<std::remove_cvref_t<Config>, true, std::remove_cvref_t<Parameters>...> signature_of(
    learner (*)(Config, Context, Parameters...));

template <auto Make>
consteval auto checked_signature() {
  static_assert(
      requires { signature_of(+Make); },
      "drover: fit's function takes (config, arguments...) or (config, const drover::fit_context&, "
      "arguments...), and returns a drover::learner");
  return decltype(signature_of(+Make)){};
}

template <auto Make>
using signature_for = decltype(checked_signature<Make>());
template <auto Make>
using config_for = signature_for<Make>::config;

}  // namespace drover::detail::fits
