#pragma once

// The user's pool, function and search, with their types erased.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/pool/future.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/store/json.hpp>
#include <drover/sweep/detail/trial/trial_task.hpp>
#include <drover/sweep/options.hpp>
#include <drover/sweep/pbt.hpp>
#include <drover/sweep/search.hpp>
#include <drover/sweep/tpe.hpp>

namespace drover::detail::trials {

/// What a sweep needs of its pool and its training function.
struct pool_adapter {
  std::size_t workers = 1;
  std::size_t threads = 1;
  std::size_t gpus = 0;
  std::function<future<std::vector<trial_exit>>(const group_order&, const trial_channels&)>
      submit{};
  std::function<bool()> stopping{};
  /// A config's `shape()` as text. It is empty unless the function takes a `trial_group`.
  std::function<std::string(const json&)> shape_of{};
};

/// How a listed population changes as it trains.
struct evolution {
  int interval = 1;
  double replaced_share = 0;
  std::uint64_t seed = 0;
  std::function<json(const json&, generator)> perturb{};
};

/// A search, with its configs as JSON: a list, or else `ask` and `tell`.
struct config_supply {
  std::vector<json> listed{};
  std::optional<trials::evolution> evolution{};
  /// It is given the config's position in the sweep.
  std::function<std::optional<json>(std::size_t)> ask{};
  std::function<void(const json&, const search::outcome&)> tell{};
  /// A search that has this is told of configs that were chosen elsewhere, and is asked only for
  /// new ones. It plans this many. Any other is asked for every position in turn.
  std::function<void(const json&)> adopt{};
  std::size_t planned = 0;
  /// With `adopt`: what the search would give in a config's place, if their fixed fields differ.
  std::function<std::optional<json>(const json&)> on_present_base{};
  /// Each pair differs in a field that is searched on a logarithmic scale, and in no other.
  std::vector<std::pair<json, json>> logarithmic{};
};

template <class Config>
std::optional<json> encode_if_any(const std::optional<Config>& config) {
  if (!config) return std::nullopt;
  return std::optional<json>(std::in_place, encode(*config));
}

/// Makes a `config_supply` that refers to a search. drover's own searches have private members for
/// it.
struct search_access {
  template <class Config, class Search>
  static config_supply supply_from(Search& search, const sweep_options& options) {
    config_supply supply;
    if constexpr (requires { search.logarithmic_pairs(); }) {
      for (const auto& [low, high] : search.logarithmic_pairs()) {
        supply.logarithmic.emplace_back(encode(low), encode(high));
      }
    }
    if constexpr (std::same_as<std::remove_const_t<Search>, pbt<Config>>) {
      for (const Config& config : search.members_) supply.listed.push_back(encode(config));
      const auto& how = search.options_;
      supply.evolution = {.interval = how.interval,
                          .replaced_share = how.replaced_share,
                          .seed = how.seed,
                          .perturb = [&](const json& from, generator random) {
                            return encode(search.space_.perturb(decode<Config>(from), random,
                                                                how.factor, how.redraw_chance));
                          }};
    } else if constexpr (std::same_as<Search, tpe<Config>>) {
      search.aim(!options.maximize.empty());
      supply.planned = search.planned();
      supply.ask = [&](std::size_t position) { return encode_if_any(search.ask_for(position)); };
      supply.adopt = [&](const json& config) { search.adopt(decode<Config>(config)); };
      supply.on_present_base = [&](const json& config) -> std::optional<json> {
        const std::string text = json_text(config);
        for (const Config& each : search.start_) {
          if (json_text(encode(each)) == text) return std::nullopt;
        }
        const auto [was, is] = search.space_.on_both_bases(decode<Config>(config));
        if (json_text(encode(was)) == json_text(encode(is))) return std::nullopt;
        return std::optional<json>(std::in_place, encode(is));
      };
      supply.tell = [&](const json& config, const detail::search::outcome& end) {
        search.tell_outcome(decode<Config>(config), end);
      };
    } else if constexpr (adaptive_search<Search, Config>) {
      supply.ask = [&](std::size_t /*position*/) { return encode_if_any<Config>(search.ask()); };
      supply.tell = [&](const json& config, const detail::search::outcome& end) {
        search.tell(decode<Config>(config),
                    end.excess > 0 ? std::numeric_limits<double>::quiet_NaN() : end.score);
      };
    } else {
      static_assert(std::ranges::input_range<Search>,
                    "drover: a sweep needs a range of configs, or a search with ask() and tell()");
      for (auto&& config : search) supply.listed.push_back(encode<purpose::record, Config>(config));
    }
    return supply;
  }
};

}  // namespace drover::detail::trials
