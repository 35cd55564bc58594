#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <vector>

namespace drover::detail {

/// Tells a broken GPU from a broken task, since both show as device errors.
class device_health {
 public:
  explicit device_health(std::size_t devices) : devices_(devices) {}

  [[nodiscard]] bool set_aside(std::size_t device) const {
    return devices_[device].strikes >= strikes_allowed;
  }

  void succeeded(std::size_t device) { devices_[device] = {.strikes = 0, .proven = true}; }

  /// A task that had already failed on `tried` has failed on `device`, which is added to it.
  /// Returns whether another device deserves a try.
  bool failed(std::size_t device, std::set<std::size_t>& tried) {
    // It comes back to a device only if it fits on no other.
    const bool good_witness = tried.contains(device) || (!tried.empty() && devices_[device].proven);
    bool elsewhere = false;
    for (std::size_t d = 0; d < devices_.size(); ++d) {
      elsewhere = elsewhere || (d != device && !tried.contains(d) && !set_aside(d));
    }
    if (good_witness || !elsewhere) {  // so it is the task's fault, and the last device stays
      for (const std::size_t d : tried) devices_[d].strikes = std::max(devices_[d].strikes - 1, 0);
      tried.clear();
      return false;
    }
    devices_[device] = {.strikes = devices_[device].strikes + 1, .proven = false};
    tried.insert(device);
    return true;
  }

 private:
  static constexpr int strikes_allowed = 3;

  struct record {
    int strikes = 0;      // failures since its last success
    bool proven = false;  // the last that is known of it is a success
  };

  std::vector<record> devices_;
};

}  // namespace drover::detail
