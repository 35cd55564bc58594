#pragma once

#include <cstdint>
#include <string>
#include <vector>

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

}  // namespace drover::detail
