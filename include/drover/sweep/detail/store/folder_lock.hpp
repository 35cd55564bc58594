#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <map>
#include <random>
#include <ranges>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>
#include <drover/os/forked_children.hpp>
#include <drover/os/on_release.hpp>
#include <drover/os/this_process.hpp>
#include <drover/pool/options.hpp>
#include <drover/sweep/detail/store/model_shelf.hpp>
#include <drover/sweep/detail/store/records.hpp>

namespace drover::detail::trials {

/// An empty file in a sweep's folder, whose bytes are locked. The kernel holds the locks, so they
/// end with the process. Failures throw `file_error`.
class lock_file {
 public:
  static constexpr std::size_t no_end = 0;  ///< as a length

  explicit lock_file(std::filesystem::path path) : path_(std::move(path)) {
    make_folder(path_.parent_path());
    file_ = unique_fd(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!file_) fail_file("open", path_, errno);
    process_wide<forked_children>().withhold(file_.get());  // a copy would keep the locks alive
  }
  lock_file(const lock_file&) = delete;
  lock_file& operator=(const lock_file&) = delete;
  ~lock_file() {
    if (!home_.is_here()) {
      static_cast<void>(file_.release());  // the fork closed it
      return;
    }
    unlock(0, no_end);
    process_wide<forked_children>().share_again(file_.get());
  }

  /// It asks again by its own clock, since NFS makes a blocked request wait for up to half a
  /// minute.
  void lock(std::size_t byte) const {
    for (seconds pause(1e-3); !try_lock(byte); pause = std::min(1.5 * pause, seconds(0.25)))
      std::this_thread::sleep_for(pause);
  }
  [[nodiscard]] bool try_lock(std::size_t byte) const { return control(F_OFD_SETLK, byte, 1); }
  /// Whether nobody else holds any of the range.
  [[nodiscard]] bool is_free(std::size_t start, std::size_t length) const {
    return control(F_OFD_GETLK, start, length);
  }
  void unlock(std::size_t start, std::size_t length) const noexcept {
    struct flock range = range_of(F_UNLCK, start, length);
    ::fcntl(file_.get(), F_OFD_SETLK, &range);
  }

 private:
  static struct flock range_of(short type, std::size_t start, std::size_t length) noexcept {
    struct flock range{};
    range.l_type = type;
    range.l_whence = SEEK_SET;
    range.l_start = static_cast<off_t>(start);
    range.l_len = static_cast<off_t>(length);
    return range;
  }

  /// False if another holds part of the range.
  [[nodiscard]] bool control(int command, std::size_t start, std::size_t length) const {
    struct flock range = range_of(F_WRLCK, start, length);
    if (uninterrupted([&] { return ::fcntl(file_.get(), command, &range); }) == 0) {
      return command != F_OFD_GETLK || range.l_type == F_UNLCK;
    }
    if (errno == EAGAIN || errno == EACCES) return false;
    throw file_error("lock", path_,
                     describe_errno(errno) + ". A sweep needs a file system with POSIX locks");
  }

  std::filesystem::path path_;
  unique_fd file_;
  home_process home_;
};

/// One copy's hold on a folder.
///
/// A copy has a pass: an empty folder beside the journals, whose name has the copy's slot and id.
/// While it lives, it locks the byte of that id. Whoever finds a pass with no lock *evicts* its
/// copy, which may be dead, or cut off from the file server. That takes the pass away, and with it
/// every path that the copy and its workers write to.
class folder_lock {
 public:
  /// The byte of whoever is writing the reports. A slow search must not hold those up.
  static constexpr std::size_t reports = (std::size_t{1} << 40U) - 1;

  /// It starts with the turn, and with no pass.
  explicit folder_lock(const std::filesystem::path& dir)
      : dir_(std::filesystem::absolute(dir)), file_(dir_ / "lock") {
    take_turn();
  }
  folder_lock(const folder_lock&) = delete;
  folder_lock& operator=(const folder_lock&) = delete;
  ~folder_lock() {
    if (home_.is_here()) leave();
  }

  /// Gives up its pass, the reports and the turn.
  void leave() noexcept {
    ::rmdir(pass_.c_str());
    file_.unlock(reports, 1);
    end_turn();
  }

  /// Takes the lowest slot that is free, which it returns. It has the turn, and has just looked
  /// around.
  std::size_t join() {
    std::size_t slot = 0;
    while (std::ranges::count(others_ | std::views::values, slot) > 0) ++slot;
    // An id is never used again, and is beyond the bytes that earlier releases lock.
    id_ = (std::size_t{1} << 40U) + (std::size_t{std::random_device()()} << 8U) + (slot % 256);
    pass_ = journal_folder(dir_) / concat("copy-", slot, '-', id_);
    file_.lock(id_);
    if (::mkdir(pass_.c_str(), 0777) != 0) fail_file("create", pass_, errno);
    return slot;
  }

  /// The sweep's folder, for as long as this copy has its pass.
  [[nodiscard]] std::filesystem::path way_in() const { return pass_ / "../.."; }

  /// Throws `file_error` if it has lost its pass, and `error` in a forked child.
  void require_held() const {
    home_.require("sweep");
    if (unique_fd(::open(pass_.c_str(), O_RDONLY | O_CLOEXEC))) return;
    if (errno != ENOENT && errno != ESTALE) fail_file("find", pass_, errno);
    throw file_error(
        "continue the sweep in", dir_,
        "the folder was deleted or moved while it ran, or this copy was cut off from it and "
        "others have taken its trials. Put it back, or start again");
  }

  void take_reports() const { file_.lock(reports); }

  void take_turn() {
    file_.lock(turn);
    has_turn_ = true;
  }
  [[nodiscard]] bool try_turn() { return has_turn_ = file_.try_lock(turn); }
  void end_turn() noexcept {
    file_.unlock(turn, 1);
    has_turn_ = false;
  }

  /// Finds out which other copies live, and evicts the rest.
  void look_around() {
    std::map<std::size_t, std::size_t> living;
    std::error_code gone;  // which `require_held` reports
    for (const auto& entry : std::filesystem::directory_iterator(journal_folder(dir_), gone)) {
      const std::string name = entry.path().filename();
      const auto words = split(name, "-");
      if (words.size() != 3 || (words[0] != "copy" && words[0] != "lost")) continue;
      const std::size_t slot = leading_number(words[1]).value_or(0);
      const std::size_t id = leading_number(words[2]).value_or(id_);
      if (id == id_) continue;
      if (words[0] == "copy" && !file_.is_free(id, 1)) {
        living.emplace(id, slot);
      } else {
        evict(slot, id);
      }
    }
    for (const std::size_t id : others_ | std::views::keys)
      departed_ = departed_ || !living.contains(id);
    others_ = std::move(living);
  }

  /// As of its last look.
  [[nodiscard]] bool is_alone() const noexcept { return others_.empty(); }
  [[nodiscard]] bool lives(std::size_t other) const { return others_.contains(other); }
  [[nodiscard]] std::size_t id() const noexcept { return id_; }
  /// Whether it has seen a copy go since the last call.
  [[nodiscard]] bool take_departures() noexcept { return std::exchange(departed_, false); }

  /// Takes a config, unless another copy has. Look around before you trust it.
  [[nodiscard]] bool claim(std::size_t first) const { return file_.try_lock(claims + first); }
  void release(std::size_t first) const noexcept { file_.unlock(claims + first, 1); }
  void release_all() const noexcept { file_.unlock(claims, lock_file::no_end); }

 private:
  /// The byte of whoever is entering or leaving the folder, or deciding for all.
  static constexpr std::size_t turn = 0;
  /// A byte for each config, past all ids.
  static constexpr std::size_t claims = std::size_t{1} << 48U;

  /// It does so in turn, and whoever comes next finishes what a kill has left.
  void evict(std::size_t slot, std::size_t id) {
    const bool borrows_turn = !has_turn_;
    if (borrows_turn) take_turn();
    const auto give_back = on_release([&] {
      if (borrows_turn) end_turn();
    });
    if (!pass_.empty()) require_held();
    const auto named = [&](const char* state) {
      return journal_folder(dir_) / concat(state, slot, '-', id);
    };
    if (std::rename(named("copy-").c_str(), named("lost-").c_str()) != 0 && errno != ENOENT)
      fail_file("rename", named("copy-"), errno);
    if (!exists(named("lost-"))) return;
    // Its open descriptor then leads to a file that nobody reads.
    copy_durably(journal_file(dir_, slot), journal_file(dir_, slot));
    ::rmdir(named("lost-").c_str());
    departed_ = true;
  }

  std::filesystem::path dir_;
  lock_file file_;
  std::filesystem::path pass_;
  std::size_t id_ = 0;
  std::map<std::size_t, std::size_t> others_;  // their slots, by id
  bool has_turn_ = false;
  bool departed_ = false;
  home_process home_;
};

}  // namespace drover::detail::trials
