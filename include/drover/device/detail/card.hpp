#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <drover/os/text.hpp>

namespace drover::detail {

/// A whole GPU or a MIG instance, as NVML lists it.
struct listed_device {
  std::string uuid{};
  std::string name{};
  std::uint64_t total_bytes = 0;
  std::string path{};      ///< an instance's other name: "MIG-GPU-.../<gpu>/<compute>"
  void* handle = nullptr;  ///< valid while the NVML session that listed it lives
};

/// One physical GPU.
struct card {
  listed_device whole{};
  bool partitioned = false;  ///< in MIG mode, where only its instances can compute
  std::vector<listed_device> instances{};

  /// What a process can be given of this card.
  [[nodiscard]] std::vector<listed_device> usable() const {
    return partitioned ? instances : std::vector{whole};
  }
};

struct gpu_memory {
  std::uint64_t total = 0;
  std::uint64_t used = 0;  ///< by every process, and what the driver reserves
};

// The rules of CUDA_VISIBLE_DEVICES, which NVML does not apply.

/// The entries of a mask without the spaces around them. An empty entry ends the list.
inline std::vector<std::string_view> mask_entries(std::string_view mask) {
  constexpr std::string_view spaces = " \t\r\n";
  std::vector<std::string_view> entries;
  while (!mask.empty()) {
    const std::size_t end = std::min(mask.find(','), mask.size());
    const std::string_view entry = mask.substr(0, end);
    const std::size_t first = entry.find_first_not_of(spaces);
    if (first == std::string_view::npos) break;
    entries.push_back(entry.substr(first, entry.find_last_not_of(spaces) + 1 - first));
    mask.remove_prefix(std::min(end + 1, mask.size()));
  }
  return entries;
}

/// The CUDA ordinal that an entry starts with; CUDA ignores whatever follows the digits.
inline std::optional<std::uint64_t> entry_ordinal(std::string_view entry) {
  if (entry.starts_with('+')) entry.remove_prefix(1);
  return leading_number(entry);
}

/// What one entry stands for, with `cards` in CUDA's order. Empty if it is invalid or ambiguous.
inline std::optional<std::vector<listed_device>> resolve_entry(std::string_view entry,
                                                               std::span<const card> cards) {
  if (const auto ordinal = entry_ordinal(entry)) {
    if (*ordinal >= cards.size()) return std::nullopt;
    return cards[*ordinal].usable();
  }
  if (!entry.starts_with("GPU-") && !entry.starts_with("MIG-")) return std::nullopt;

  std::vector<std::vector<listed_device>> matches;
  for (const card& candidate : cards) {
    if (candidate.whole.uuid.starts_with(entry)) matches.push_back(candidate.usable());
    for (const listed_device& instance : candidate.instances) {
      if (instance.uuid.starts_with(entry) || instance.path == entry) matches.push_back({instance});
    }
  }
  if (matches.size() != 1) return std::nullopt;
  return matches.front();
}

struct masked_devices {
  std::vector<listed_device> devices{};
  bool repeated = false;  ///< a device was named twice, which hides them all
};

/// The devices that `mask` shows, in its order, up to its first invalid entry.
inline masked_devices apply_mask(std::string_view mask, std::span<const card> cards) {
  masked_devices shown;
  for (const std::string_view entry : mask_entries(mask)) {
    const auto named = resolve_entry(entry, cards);
    if (!named) break;
    for (const listed_device& device : *named) {
      if (std::ranges::count(shown.devices, device.uuid, &listed_device::uuid) != 0) {
        return {.repeated = true};
      }
      shown.devices.push_back(device);
    }
  }
  return shown;
}

}  // namespace drover::detail
