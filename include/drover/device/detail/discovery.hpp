#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/device/detail/card.hpp>

#ifdef DROVER_WITH_CUDA
#include <drover/device/detail/driver_probe.hpp>
#include <drover/device/detail/nvml.hpp>
#include <drover/device/detail/ordinals.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>
#include <drover/os/text.hpp>
#endif

namespace drover::detail {

class nvml_session;

/// The devices that this process may use, or the reason that there are none.
struct discovery {
  std::shared_ptr<const nvml_session> nvml{};  ///< keeps the devices' handles valid
  std::vector<listed_device> devices{};
  std::string why_none{};
};

#ifdef DROVER_WITH_CUDA

inline std::optional<std::string> cuda_setting(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): callers are told
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

/// Whether the answer depends on CUDA's order while that may differ from the PCI order of `cards`.
inline bool needs_cuda_order(const std::vector<card>& cards,
                             const std::optional<std::string>& mask) {
  const auto is_ordinal = [](std::string_view entry) { return entry_ordinal(entry).has_value(); };
  const auto like_the_first = [&](const card& other) {
    const card& first = cards.front();
    return other.whole.name == first.whole.name && other.partitioned == first.partitioned &&
           other.whole.total_bytes == first.whole.total_bytes;
  };
  if (mask && std::ranges::none_of(mask_entries(*mask), is_ordinal)) return false;
  return cuda_setting("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" &&
         !std::ranges::all_of(cards, like_the_first);
}

/// Whether `digits` is the UUID of the card or of one of its instances.
inline bool has_uuid(const card& candidate, std::string_view digits) {
  const auto matches = [&](const listed_device& device) { return device.uuid.ends_with(digits); };
  return matches(candidate.whole) || std::ranges::any_of(candidate.instances, matches);
}

/// Moves the cards that `uuids` name to the front, in that order.
inline void put_in_order(std::vector<card>& cards, const std::vector<std::string>& uuids) {
  std::ranges::stable_sort(cards, {}, [&](const card& ranked) {
    const auto names_it = [&](const std::string& uuid) { return has_uuid(ranked, uuid); };
    return std::ranges::find_if(uuids, names_it) - uuids.begin();
  });
}

/// `mask` with its ordinals replaced by UUIDs, from the list of a driver that has applied it.
inline std::string without_ordinals(std::string_view mask, const std::vector<card>& cards,
                                    const std::vector<std::string>& shown) {
  std::string rewritten;
  auto uuid = shown.begin();
  for (std::string_view entry : mask_entries(mask)) {
    if (entry_ordinal(entry)) {
      if (uuid == shown.end()) break;
      const auto owner = std::ranges::find_if(cards, [&](auto& c) { return has_uuid(c, *uuid); });
      if (owner == cards.end()) break;
      entry = owner->whole.uuid;
    }
    rewritten.append(entry).append(",");
    if (uuid != shown.end()) ++uuid;
  }
  return rewritten;
}

/// CUDA's own list: of this process's devices if it has `started` CUDA, else of the machine's.
inline std::optional<std::vector<std::string>> ask_cuda_for_order(bool started) {
  try {
    return started ? uuids_by_ordinal(driver()) : probe_ordinals();
  } catch (const error&) {
    return std::nullopt;
  }
}

/// What `mask` shows of `cards`, which are in PCI order. If CUDA's order matters and its driver
/// does not give it, the PCI order stands in, with a notice.
inline masked_devices select_devices(std::vector<card> cards,
                                     const std::optional<std::string>& mask) {
  if (needs_cuda_order(cards, mask)) {
    const bool started = cuda_driver_started();
    if (const auto uuids = ask_cuda_for_order(started)) {
      if (started && mask) return apply_mask(without_ordinals(*mask, cards, *uuids), cards);
      put_in_order(cards, *uuids);
    } else {
      notice("the CUDA driver did not say how it numbers these unequal GPUs, so they are taken in ",
             "PCI order; set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name them by UUID");
    }
  }
  if (mask) return apply_mask(*mask, cards);
  masked_devices all;
  for (const card& each : cards) {
    for (listed_device& device : each.usable()) all.devices.push_back(std::move(device));
  }
  return all;
}

/// Why nothing of `cards` can be used whatever the mask; empty if something can.
inline std::string why_unusable(const std::vector<card>& cards, unsigned counted) {
  if (counted == 0) {
    return "the NVIDIA driver reports no device; check `nvidia-smi -L`, and start a container "
           "with access to the GPUs";
  }
  if (cards.empty()) {
    return concat("no device of the NVIDIA driver's ", counted,
                  " can be opened; check `nvidia-smi -L` and the permissions of /dev/nvidia*");
  }
  if (std::ranges::all_of(cards, [](const card& each) { return each.usable().empty(); })) {
    return "there is no device to use, as MIG mode is on and no instance exists; create one with "
           "`nvidia-smi mig`";
  }
  return {};
}

inline discovery discover_gpus() {
  auto nvml = std::make_shared<const nvml_session>();
  if (!nvml->started()) {
    return {.why_none = concat("no NVIDIA driver is available (", nvml->failure(),
                               "); install it, or start the container with access to the GPUs")};
  }
  const std::vector<card> cards = nvml->cards();
  if (std::string why = why_unusable(cards, nvml->card_count()); !why.empty()) {
    return {.why_none = std::move(why)};
  }
  const std::optional<std::string> mask = cuda_setting("CUDA_VISIBLE_DEVICES");
  masked_devices shown = select_devices(cards, mask);
  if (shown.devices.empty()) {
    return {.why_none = concat("CUDA_VISIBLE_DEVICES=\"", mask.value_or(""), "\" ",
                               shown.repeated ? "names a device twice, which " : "",
                               "hides every GPU; unset it, or list devices from `nvidia-smi -L`")};
  }
  return {.nvml = std::move(nvml), .devices = std::move(shown.devices)};
}

#else

inline discovery discover_gpus() {
  return {.why_none =
              "this program was built without CUDA support; install the CUDA Toolkit's headers "
              "and link the CMake target drover::cuda"};
}

#endif

}  // namespace drover::detail
