#pragma once

// Stream capture, by the rules in the CUDA programming guide.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include <cuda.h>

#include "simulator/operation.hpp"
#include "simulator/refusal.hpp"
#include "simulator/stream.hpp"

namespace simulator {

using graph = std::vector<operation>;

/// How many captured operations of each stream come before some point.
using ancestry = std::map<const stream*, std::size_t>;

struct capture {
  std::uint64_t id = 0;
  const stream* origin = nullptr;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread = std::this_thread::get_id();
  bool invalidated = false;
  graph operations{};
  std::map<const stream*, ancestry> members{};

  /// A call that is refused during a capture also spoils it.
  void forbid(bool condition, CUresult code) {
    invalidated = invalidated || condition;
    require(!condition, code);
  }

  void add(const stream& on, operation next) {
    require(!invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (!next.body) return;
    operations.push_back(std::move(next));
    ++members.at(&on)[&on];
  }

  /// `waiter` is a member from now on.
  void join(const stream& waiter, const ancestry& awaited) {
    ancestry& known = members[&waiter];
    for (const auto& [other, count] : awaited) known[other] = std::max(known[other], count);
  }

  [[nodiscard]] bool is_joined() {
    ancestry& known = members.at(origin);
    return std::ranges::all_of(members,
                               [&](auto& m) { return known[m.first] == m.second[m.first]; });
  }
};

/// An event that was last recorded on a capturing stream.
struct captured_point {
  std::weak_ptr<capture> in{};
  ancestry after{};
};

/// The captures that are under way in one context.
class capture_set {
 public:
  /// Null if the stream is not capturing.
  [[nodiscard]] std::shared_ptr<capture> of(const stream& wanted) const {
    const auto found = std::ranges::find_if(
        active_, [&](const auto& each) { return each->members.contains(&wanted); });
    return found != active_.end() ? *found : nullptr;
  }

  void begin(const stream& origin, CUstreamCaptureMode mode) {
    require(!of(origin), CUDA_ERROR_ILLEGAL_STATE);
    active_.push_back(
        std::make_shared<capture>(capture{.id = ++begun_, .origin = &origin, .mode = mode}));
    active_.back()->join(origin, {});
  }

  graph end(const stream& origin) {
    const std::shared_ptr<capture> ended = of(origin);
    require(ended != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    ended->forbid(ended->origin != &origin, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    ended->forbid(ended->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                      ended->thread != std::this_thread::get_id(),
                  CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    std::erase(active_, ended);
    require(!ended->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    require(ended->is_joined(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    return std::move(ended->operations);
  }

  /// Before a call that would wait for every stream.
  void forbid_any() const {
    for (const auto& each : active_) each->forbid(true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }

  /// Before work on the default stream, which would wait for each blocking one.
  void forbid_blocking() const {
    for (const auto& each : active_) {
      const auto blocks = [](const auto& member) { return member.first->blocking(); };
      each->forbid(std::ranges::any_of(each->members, blocks), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
  }

  /// Before what CUDA calls "potentially unsafe", such as an allocation, by a thread in this mode.
  void forbid_unsafe(CUstreamCaptureMode mode) const {
    if (mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
    for (const auto& each : active_) {
      each->forbid(each->thread == std::this_thread::get_id()
                       ? each->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                       : each->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && mode == each->mode,
                   CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
  }

 private:
  std::vector<std::shared_ptr<capture>> active_;
  std::uint64_t begun_ = 0;
};

}  // namespace simulator
