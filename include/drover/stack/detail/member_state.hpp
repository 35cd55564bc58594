#pragma once

#include <malloc.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/ScopeExit.h>
#include <torch/types.h>

#include <drover/os/error.hpp>
#include <drover/os/splitmix.hpp>

namespace drover::detail::stacks {

using torch::Tensor;

/// What all the modules of a stack share about its members, which is mostly their random numbers.
class member_state {
 public:
  /// Each seed is as for `torch::manual_seed`.
  explicit member_state(const std::vector<std::uint64_t>& seeds) {
    if (seeds.empty()) fail("a stack needs at least one member: give a seed for each");
    std::vector<std::int64_t> starts;
    for (const std::uint64_t seed : seeds) {
      generators_.push_back(at::detail::createCPUGenerator(seed).get_state());
      starts.push_back(static_cast<std::int64_t>(splitmix::next(seed)));
    }
    noise = torch::tensor(starts, torch::kInt64);
  }

  [[nodiscard]] std::int64_t size() const noexcept { return std::ssize(generators_); }

  /// What `make()` gives for each member, with that member's numbers in LibTorch's default
  /// generator. The generator is left as it was.
  template <class Make>
  auto each_alone(Make make) {
    const auto put_back = c10::make_scope_exit([before = exchange({})] { exchange(before); });
    std::vector<decltype(make())> made;
    for (Tensor& own : generators_) {
      exchange(own);
      made.push_back(make());
      own = exchange({});
    }
    return made;
  }

  /// A counter for each member, from which dropout hashes its masks. It is on dropout's device.
  Tensor noise;
  /// What the largest call of each recurrent module has recorded for a member's backward pass.
  std::atomic<std::size_t> tape_bytes = 0;

 private:
  /// Returns the default generator's state, and sets it if `next` is defined.
  static Tensor exchange(const Tensor& next) {
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    const std::scoped_lock lock(generator.mutex());
    Tensor state = generator.get_state();
    if (next.defined()) generator.set_state(next);
    return state;
  }

  std::vector<Tensor> generators_;
};

/// A step frees megabytes and takes them again. Left to itself, glibc would give them back to the
/// system each time, and every page would be faulted in anew.
inline void keep_freed_memory() noexcept {
  // NOLINTBEGIN(concurrency-mt-unsafe): it takes the allocator's lock
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 256 << 20);
  // NOLINTEND(concurrency-mt-unsafe)
}

}  // namespace drover::detail::stacks
