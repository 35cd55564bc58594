#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include <drover/os/descriptor.hpp>
#include <drover/os/this_process.hpp>

namespace drover::detail {

/// Keeps apart this process and the children that the program forks without drover. Thread-safe.
///
/// A child can read all the shared memory that this process had at the fork, so none of that may be
/// reused until the child has called exec or ended. To learn when, the child is left a writable
/// mapping of a tiny file, which cannot be sealed while such a mapping exists. Unlike a pipe, that
/// survives a child that closes its descriptors, and passes on to the child's own children.
class DROVER_VISIBLE forked_children {
 public:
  forked_children() noexcept {
    ::pthread_atfork([] { self().before_fork(); }, [] { self().in_parent(); },
                     [] { self().in_child(); });
  }

  /// Numbers a piece of shared memory that has just become readable.
  [[nodiscard]] std::uint64_t number_memory() noexcept { return ++last_number_; }

  /// Drops `lease` once no child can read the memory that has this number.
  void release(std::uint64_t number, std::shared_ptr<void> lease) {
    if (!watching_) return;
    {
      const std::scoped_lock lock(mutex_);
      if (!broods_.empty() && broods_.back().last_number >= number) {
        broods_.back().leases.emplace_back(number, std::move(lease));
      }
    }
    release_unread();
  }

  /// Drops the leases that only children which have gone were holding.
  void release_unread() {
    if (!watching_) return;
    std::vector<held_lease> freed;  // dropped after the lock, since a lease may own other memory
    const std::scoped_lock lock(mutex_);
    for (auto at = broods_.begin(); at != broods_.end();) {
      if (::fcntl(at->token.get(), F_ADD_SEALS, F_SEAL_WRITE) != 0) {
        ++at;
        continue;
      }
      for (held_lease& each : at->leases) {
        const bool needed = at != broods_.begin() && std::prev(at)->last_number >= each.first;
        (needed ? std::prev(at)->leases : freed).push_back(std::move(each));
      }
      at = broods_.erase(at);
    }
    watching_ = !broods_.empty();
  }

  /// Has children close this descriptor, until `share_again`.
  void withhold(int fd) {
    const std::scoped_lock lock(mutex_);
    withheld_.insert(fd);
  }
  void share_again(int fd) {
    const std::scoped_lock lock(mutex_);
    withheld_.erase(fd);
  }

 private:
  using held_lease = std::pair<std::uint64_t, std::shared_ptr<void>>;

  /// The children that can read the memory up to one number.
  struct brood {
    std::uint64_t last_number = 0;
    unique_fd token{};  ///< without one, they are taken to live for ever
    std::vector<held_lease> leases{};
  };

  static forked_children& self() noexcept { return process_wide<forked_children>(); }

  void before_fork() noexcept {
    release_unread();
    mutex_.lock();
    if (last_number_ == 0) return;
    if (broods_.empty() || broods_.back().last_number != last_number_) {
      broods_.push_back({.last_number = last_number_,
                         .token = unique_fd(::memfd_create("drover-fork", token_flags))});
    }
    unique_fd& token = broods_.back().token;
    mark_ = ::mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, token.get(), 0);
    if (mark_ == MAP_FAILED) token = {};
    watching_ = true;
  }

  void in_parent() noexcept {
    if (mark_ != MAP_FAILED) ::munmap(std::exchange(mark_, MAP_FAILED), 1);
    mutex_.unlock();
  }

  /// The leases are the parent's to drop.
  void in_child() noexcept {
    mark_ = MAP_FAILED;
    for (brood& each : broods_) each.token = {};
    inherited_.splice(inherited_.end(), broods_);
    watching_ = false;
    for (const int fd : std::exchange(withheld_, {})) ::close(fd);
    mutex_.unlock();
  }

  static constexpr unsigned token_flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;

  std::atomic<std::uint64_t> last_number_{0};
  std::atomic<bool> watching_{false};
  std::mutex mutex_;
  std::list<brood> broods_;  // oldest first
  std::list<brood> inherited_;
  std::set<int> withheld_;
  void* mark_ = MAP_FAILED;  // during a fork
};

}  // namespace drover::detail
