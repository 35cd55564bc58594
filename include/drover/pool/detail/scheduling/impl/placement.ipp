#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <drover/device/gpu.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/pool/detail/scheduling/placement.hpp>
#include <drover/pool/detail/wire/framework.hpp>

namespace drover::detail {

std::string list_gpus(const std::vector<gpu>& gpus) {
  std::string text;
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    text += concat(i > 0 ? "; " : "", i, ": ", gpus[i].name, ", ", human_bytes(gpus[i].total_bytes),
                   ", ", gpus[i].uuid);
  }
  return text;
}

std::size_t find_gpu(std::string_view entry, const std::vector<gpu>& visible) {
  const auto named = [&](const gpu& each) { return each.uuid.starts_with(entry); };
  if (std::ranges::count_if(visible, named) == 1) {
    return static_cast<std::size_t>(std::ranges::find_if(visible, named) - visible.begin());
  }
  const std::size_t number = leading_number(entry).value_or(visible.size());
  if (number >= visible.size()) {
    fail("device \"", entry, "\" is absent or ambiguous. The visible GPUs are ",
         list_gpus(visible));
  }
  return number;
}

placement choose_devices(std::string_view wanted, census_taker take_census) {
  if (wanted == "cpu") return {};
  const bool automatic = wanted == "auto";
  const bool all = automatic || wanted == "gpu" || wanted == "cuda";
  const auto entries = split(wanted, ", ");
  const auto well_formed = [](std::string_view entry) {
    return entry.starts_with("GPU-") || entry.starts_with("MIG-") ||
           entry.find_first_not_of("0123456789") == std::string_view::npos;
  };
  if (!all && (entries.empty() || !std::ranges::all_of(entries, well_formed))) {
    fail("devices = \"", wanted, R"(" is not understood; use "auto", "cpu", "gpu", or a list )",
         R"(of GPU numbers or UUIDs such as "0,2")");
  }

  const bool has_framework = framework().built_for_cuda != nullptr;
  const bool can_use_gpus = has_framework && framework().built_for_cuda();
  if (automatic && !can_use_gpus) {
    if (has_framework && ::access("/dev/nvidiactl", F_OK) == 0) {
      notice(
          "running on the CPU: this machine has an NVIDIA driver, but this LibTorch has no CUDA");
    }
    return {};
  }
  if (has_framework && !can_use_gpus) {
    fail(
        "a GPU was asked for, but CUDA LibTorch is absent: link a CUDA build of LibTorch through "
        "drover::torch, which keeps libtorch_cuda from being dropped");
  }

  const gpu_census census = take_census();
  const std::vector<gpu>& visible = census.all.gpus;
  if (visible.empty()) {
    if (!automatic) fail("a GPU was asked for, but ", census.why_none);
    notice("running on the CPU: ", census.why_none);
    return {};
  }
  placement chosen;
  for (std::size_t i = 0; i < (all ? visible.size() : entries.size()); ++i) {
    const std::size_t position = all ? i : find_gpu(entries[i], visible);
    if (std::ranges::count(chosen.positions, position) > 0) {
      fail("devices = \"", wanted, "\" names a GPU twice; workers share a GPU without that");
    }
    chosen.positions.push_back(position);
    chosen.exclusive.push_back(census.all.exclusive[position]);
    chosen.gauges.push_back(census.all.gauges[position]);
    chosen.gpus.push_back(visible[position]);
  }
  if (automatic) notice("running on GPU ", list_gpus(chosen.gpus));
  return chosen;
}

}  // namespace drover::detail
