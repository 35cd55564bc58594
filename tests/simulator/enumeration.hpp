#pragma once

// Which devices the simulated CUDA driver shows. It shares no code with drover's reading of the
// same rules, so that each checks the other.

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "simulator/state.hpp"

namespace simulator {

/// The cards that can be opened, by CUDA ordinal before any mask.
inline std::vector<std::size_t> ranked_cards(const state_file& state) {
  const char* order = std::getenv("CUDA_DEVICE_ORDER");
  const bool by_bus = order != nullptr && std::string_view(order) == "PCI_BUS_ID";
  std::vector<std::size_t> cards;
  for (std::size_t index = 0; index < state->device_count; ++index) {
    const device_state& device = state->devices.at(index);
    if (device.parent < 0 && !device.forbidden) cards.push_back(index);
  }
  std::ranges::sort(cards, {}, [&](std::size_t index) {
    const device_state& device = state->devices.at(index);
    return std::pair(by_bus ? 0 : -device.speed, device.bus);
  });
  return cards;
}

inline std::optional<std::size_t> named_device(const state_file& state, const std::string& entry) {
  if (std::isdigit(static_cast<unsigned char>(entry.front())) != 0) {
    const std::vector<std::size_t> cards = ranked_cards(state);
    const std::size_t ordinal = std::strtoul(entry.c_str(), nullptr, 10);
    return ordinal < cards.size() ? std::optional(cards[ordinal]) : std::nullopt;
  }
  std::vector<std::size_t> matches;
  for (std::size_t index = 0; index < state->device_count; ++index) {
    const device_state& device = state->devices.at(index);
    if (!device.forbidden && device.uuid.view().starts_with(entry)) matches.push_back(index);
  }
  return entry.size() >= 4 && matches.size() == 1 ? std::optional(matches[0]) : std::nullopt;
}

/// The devices of a process that starts CUDA now, by ordinal. A process is shown one MIG instance
/// at most, and a card in MIG mode stands for its first.
inline std::vector<std::size_t> enumerate(const state_file& state) {
  std::vector<std::size_t> named;
  if (const char* mask = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::istringstream entries(mask);
    for (std::string entry; std::getline(entries >> std::ws, entry, ',') && !entry.empty();) {
      const std::optional<std::size_t> device = named_device(state, entry);
      if (!device) break;
      if (std::ranges::count(named, *device) != 0) return {};
      named.push_back(*device);
    }
  } else {
    named = ranked_cards(state);
  }

  std::vector<std::size_t> shown;
  bool has_instance = false;
  for (const std::size_t index : named) {
    std::size_t device = index;
    if (state->devices.at(index).partitioned) {
      while (device < state->device_count &&
             std::cmp_not_equal(state->devices.at(device).parent, index)) {
        ++device;
      }
      if (device == state->device_count) continue;
    }
    if (state->devices.at(device).parent >= 0 && std::exchange(has_instance, true)) continue;
    shown.push_back(device);
  }
  return shown;
}

}  // namespace simulator
