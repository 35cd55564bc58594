#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include <drover/os/descriptor.hpp>
#include <drover/os/forked_children.hpp>

namespace drover::detail::trials {

/// Holds the turn of a `folder_lock`, if that was free. It has a descriptor of its own, so it also
/// keeps apart two threads of one shard.
class spare_turn {
 public:
  explicit spare_turn(const std::filesystem::path& dir)
      : file_(::open((dir / "lock").c_str(), O_RDWR | O_CLOEXEC)) {
    if (!file_) return;
    process_wide<forked_children>().withhold(file_.get());
    taken_ = set(F_WRLCK);
  }
  spare_turn(const spare_turn&) = delete;
  spare_turn& operator=(const spare_turn&) = delete;
  ~spare_turn() {
    if (taken_) static_cast<void>(set(F_UNLCK));
    if (file_) process_wide<forked_children>().share_again(file_.get());
  }

  [[nodiscard]] bool taken() const noexcept { return taken_; }

 private:
  [[nodiscard]] bool set(short type) const noexcept {
    struct flock first_byte{};
    first_byte.l_type = type;
    first_byte.l_whence = SEEK_SET;
    first_byte.l_len = 1;
    return ::fcntl(file_.get(), F_OFD_SETLK, &first_byte) == 0;
  }

  unique_fd file_;
  bool taken_ = false;
};

}  // namespace drover::detail::trials
