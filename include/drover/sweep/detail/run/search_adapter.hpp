#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <ranges>
#include <type_traits>
#include <utility>

#include <drover/generator.hpp>
#include <drover/sweep/detail/run/pool_adapter.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/options.hpp>
#include <drover/sweep/pbt.hpp>
#include <drover/sweep/search.hpp>
#include <drover/sweep/tpe.hpp>

// Each kind of search as a `config_supply`, which refers to it.
namespace drover::detail::trials {

template <class Config>
std::optional<json> encode_if_any(const std::optional<Config>& config) {
  if (!config) return std::nullopt;
  return std::optional<json>(std::in_place, encode(*config));
}

/// drover's own searches have private members for the sweep.
struct search_access {
  template <class Config, class Search>
  static config_supply supply_from(Search& search, const sweep_options& options) {
    config_supply supply;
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
      supply.tell = [&](const json& config, double score, std::optional<int> pruned_after) {
        pruned_after ? search.tell_pruned(decode<Config>(config), score, *pruned_after)
                     : search.tell(decode<Config>(config), score);
      };
    } else if constexpr (adaptive_search<Search, Config>) {
      supply.ask = [&](std::size_t /*position*/) { return encode_if_any<Config>(search.ask()); };
      supply.tell = [&](const json& config, double score, std::optional<int> /*pruned_after*/) {
        search.tell(decode<Config>(config), score);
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
