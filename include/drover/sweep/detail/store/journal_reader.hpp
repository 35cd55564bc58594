#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/journal_line.hpp>

namespace drover::detail::trials {

/// Follows the journals of all shards, and writes nothing. Failures throw `file_error`.
class journal_reader {
 public:
  /// Applies all that is recorded to `known`.
  journal_reader(const std::filesystem::path& dir, history& known,
                 std::size_t longest_line = max_line_bytes)
      : folder_(journal_folder(dir)), known_(&known), longest_line_(longest_line) {
    read_news();
    known.drop_undefined();
  }

  /// Applies what has been written since the last call.
  void read_news() {
    std::error_code problem;
    for (const auto& entry : std::filesystem::directory_iterator(folder_, problem)) {
      const std::filesystem::path& path = entry.path();
      if (!path.filename().native().starts_with("shard-") || path.extension() != ".log") continue;
      if (path != own_) about_file("read", path, [&] { read_on(path); });
    }
    if (problem) fail_file("read", folder_, problem.value());
  }

  /// Stops following the journal that this process is to write. Returns the size of its whole
  /// lines.
  std::size_t hand_over(const std::filesystem::path& path) { return consumed_[own_ = path]; }

 private:
  /// Opens the file anew each time, which is when a network file system looks for changes.
  void read_on(const std::filesystem::path& path) {
    std::size_t& consumed = consumed_[path];
    const unique_fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file || ::lseek(file.get(), static_cast<off_t>(consumed), SEEK_SET) < 0) {
      fail_file("read", path, errno);
    }
    std::size_t damaged = 0;
    consumed += for_each_line(file, path, [&](std::string_view line) {
      if (const std::optional<record> entry = parse_journal_line(line)) {
        known_->apply(*entry);
      } else {
        ++damaged;
      }
    });
    if (damaged > 0) notice("skipped ", damaged, " damaged line(s) of ", path.native());
  }

  /// Visits the whole lines that are not blank, and returns the bytes up to the end of the last.
  /// A line that is too long is not kept in memory, and is given as empty.
  template <class Visit>
  [[nodiscard]] std::size_t for_each_line(const unique_fd& file, const std::filesystem::path& path,
                                          Visit visit) const {
    std::array<char, 16384> chunk{};
    std::string line;
    std::size_t length = 0;
    for (std::size_t whole = 0;;) {
      const ssize_t n =
          uninterrupted([&] { return ::read(file.get(), chunk.data(), chunk.size()); });
      // To take a failed read for the end would cut the rest off.
      if (n < 0) fail_file("read", path, errno);
      if (n == 0) return whole;
      for (std::string_view rest(chunk.data(), static_cast<std::size_t>(n));;) {
        const std::string_view piece = rest.substr(0, rest.find('\n'));
        length += piece.size();
        if (length <= longest_line_) line += piece;
        if (piece.size() == rest.size()) break;
        if (length > 0) visit(length <= longest_line_ ? line : std::string_view());
        whole += std::exchange(length, 0) + 1;
        line.clear();
        rest.remove_prefix(piece.size() + 1);
      }
    }
  }

  std::filesystem::path folder_;
  std::filesystem::path own_;
  history* known_;
  std::size_t longest_line_;
  std::map<std::filesystem::path, std::size_t> consumed_;  // the bytes of whole lines
};

}  // namespace drover::detail::trials
