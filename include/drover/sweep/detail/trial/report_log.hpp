#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/store/digest.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/store/model_shelf.hpp>
#include <drover/sweep/detail/store/objective.hpp>

namespace drover::detail::trials {

/// A trial's reports. A checkpoint holds the last few itself, and for the rest the length and hash
/// of a file that only grows. So a save costs the same however long the trial has run.
class report_log {
 public:
  explicit report_log(std::filesystem::path path) : path_(std::move(path)) {}

  [[nodiscard]] const std::vector<point>& recent() const noexcept { return recent_; }
  [[nodiscard]] std::uint64_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::uint64_t hash() const noexcept { return hash_.value(); }

  void add(point fresh) { adder_.add(recent_, std::move(fresh)); }

  /// Moves the recent reports to the file, durably, if they are many. Throws `file_error`.
  void shorten() {
    if (recent_.size() <= most_recent) return;
    const std::string line = json_text(encode(recent_)) + '\n';
    if (owns_file_) {
      const unique_fd file(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
      if (!file || ::ftruncate(file.get(), static_cast<off_t>(bytes_)) != 0 ||
          !write_all(file.get(), line) ||
          uninterrupted([&] { return ::fdatasync(file.get()); }) != 0) {
        fail_file("save", path_, errno);
      }
    } else {  // an earlier attempt that was cut off may still have it open
      write_atomically(path_, read(bytes_) + line);
      owns_file_ = true;
    }
    bytes_ += line.size();
    hash_.add(line);
    recent_.clear();
  }

  /// Goes back to what a checkpoint says, and returns every report up to there. Nothing if the file
  /// does not have them.
  std::optional<std::vector<point>> go_back(std::uint64_t bytes, std::uint64_t hash,
                                            const std::vector<point>& recent) {
    const std::string text = read(bytes);
    hash_ = digest().add(text);
    if (bytes > 0 && hash_.value() != hash) return std::nullopt;
    bytes_ = bytes;
    recent_.clear();
    std::vector<point> all;
    point_adder adder;
    for (const std::string_view line : split(text, "\n")) {
      for (point& each : decode<std::vector<point>>(parse_json(line))) {
        adder.add(all, std::move(each));
      }
    }
    for (const point& each : recent) {
      adder.add(all, each);
      add(each);
    }
    return all;
  }

 private:
  static constexpr std::size_t most_recent = 32;

  /// A file that cannot be read for now is not taken for a damaged one.
  [[nodiscard]] std::string read(std::uint64_t bytes) const {
    return bytes > 0 ? read_whole(path_).value_or("").substr(0, bytes) : "";
  }

  std::filesystem::path path_;
  std::uint64_t bytes_ = 0;
  digest hash_;
  std::vector<point> recent_;
  point_adder adder_;
  bool owns_file_ = false;
};

}  // namespace drover::detail::trials
