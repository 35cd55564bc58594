#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <drover/device/detail/discovery.hpp>

namespace drover {

/// A GPU, or one MIG instance of a GPU.
struct gpu {
  std::string uuid;               ///< "GPU-..." or "MIG-...", as CUDA_VISIBLE_DEVICES accepts it
  std::string name;               ///< the model, as the driver gives it
  std::uint64_t total_bytes = 0;  ///< zero if the driver does not say, as with unified memory
};

namespace detail {

inline std::vector<gpu> describe_gpus(const discovery& found) {
  std::vector<gpu> gpus;
  gpus.reserve(found.devices.size());
  for (const listed_device& device : found.devices) {
    gpus.push_back({.uuid = device.uuid, .name = device.name, .total_bytes = device.total_bytes});
  }
  return gpus;
}

}  // namespace detail

/// The GPUs that CUDA_VISIBLE_DEVICES leaves to this process, in the order of CUDA's ordinals.
/// A card in MIG mode appears as its instances. The list is empty if there is no driver, or if the
/// program was not built with `drover::cuda`.
///
/// Never starts CUDA in this process. Thread-safe while no other thread changes the environment.
///
/// CUDA numbers the fastest card first. If the cards differ and `CUDA_DEVICE_ORDER` is not
/// `PCI_BUS_ID`, a short-lived child asks the driver for that order. Should it fail, this uses PCI
/// order and says so. MPS is recognised by its pipe, in `CUDA_MPS_PIPE_DIRECTORY` or
/// `/tmp/nvidia-mps`.
inline std::vector<gpu> visible_gpus() { return detail::describe_gpus(detail::discover_gpus()); }

}  // namespace drover
