#pragma once

// The journal's lines, and their reader and writer.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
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
#include <variant>

#include <boost/crc.hpp>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/records.hpp>

namespace drover::detail::trials {

/// The longest line, less its newline.
inline constexpr std::size_t max_line_bytes = std::size_t{256} << 20U;

inline std::string line_checksum(std::string_view text) {
  boost::crc_32_type crc;
  crc.process_bytes(text.data(), text.size());
  return to_hex(crc.checksum(), 4);
}

/// Throws `error` for a record that a reader would refuse.
inline std::string journal_line(const record& entry, std::size_t longest = max_line_bytes) {
  json object;
  object[std::string(record_names.at(entry.index()))] =
      std::visit([](const auto& each) { return encode(each, max_value_nesting + 1); }, entry);
  const std::string text = object.dump();
  if (const std::size_t size = 9 + text.size(); size > longest) {
    fail("a \"", record_names.at(entry.index()), "\" record takes ", exact_bytes(size),
         ", over the journal's limit of ", human_bytes(longest),
         ". Keep configs and error messages small, and pass data as an argument of sweep()");
  }
  return line_checksum(text) + ' ' + text + '\n';
}

/// Nothing if the line is damaged. Throws `unknown_format` if it is sound but from a later release.
inline std::optional<record> parse_journal_line(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (line.size() < 10 || !line.starts_with(line_checksum(line.substr(9)))) return std::nullopt;
  try {
    json object = parse_json(line.substr(9));
    if (!object.is_object() || object.size() != 1) return std::nullopt;
    const auto body = object.begin();
    const auto* const name = std::ranges::find(record_names, body.key());
    if (name == record_names.end())
      throw unknown_format("the unknown record " + excerpt(body.key()));
    if (const json version = *name == "run" ? body->at("version") : json(journal_version);
        version < 1 || version > journal_version) {
      throw unknown_format(concat("format version ", version.dump(),
                                  ", and this drover reads up to ", journal_version));
    }
    return decode<record>(json::array({name - record_names.begin(), std::move(*body)}));
  } catch (const unknown_format&) {
    throw;
  } catch (const json::exception&) {
    return std::nullopt;
  } catch (const error&) {
    return std::nullopt;
  }
}

/// Follows the journals of all copies of the program, and writes nothing. Failures throw
/// `file_error`.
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

/// Appends to one journal, which the caller has to itself. The file is untouched until
/// the first `flush`. Failures throw `file_error`.
class journal_writer {
 public:
  /// Whatever follows the first `whole_bytes` is a torn line, and is cut off.
  journal_writer(std::filesystem::path path, std::size_t whole_bytes,
                 std::size_t longest_line = max_line_bytes)
      : path_(std::move(path)), whole_bytes_(whole_bytes), longest_line_(longest_line) {}

  /// The record reaches the file with the next `flush`.
  void append(const record& entry) {
    pending_ += about_file("write", shown_, [&] { return journal_line(entry, longest_line_); });
  }

  /// After this, a kill loses nothing.
  void flush() {
    if (pending_.empty()) return;
    if (!file_) {
      file_ = unique_fd(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
      check(file_ && ::ftruncate(file_.get(), static_cast<off_t>(whole_bytes_)) == 0);
    }
    check(write_all(file_.get(), pending_));
    pending_.clear();
    unsynced_ = true;
  }

  /// After this, a power cut loses nothing and other machines see everything.
  void sync() {
    flush();
    if (std::exchange(unsynced_, false)) {
      check(uninterrupted([&] { return ::fdatasync(file_.get()); }) == 0);
    }
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) fail_file("write", shown_, errno);
  }

  std::filesystem::path path_;
  std::filesystem::path shown_ = without_pass(path_);
  std::size_t whole_bytes_;
  std::size_t longest_line_;
  unique_fd file_;
  std::string pending_;
  bool unsynced_ = false;
};

}  // namespace drover::detail::trials
