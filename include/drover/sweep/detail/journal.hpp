#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <boost/crc.hpp>

#include <drover/io/detail/atomic_file.hpp>
#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/history.hpp>
#include <drover/sweep/detail/records.hpp>

namespace drover::detail::trials {

inline std::string line_checksum(std::string_view text) {
  boost::crc_32_type crc;
  crc.process_bytes(text.data(), text.size());
  return to_hex(crc.checksum(), 4);
}

inline std::string journal_line(const record& entry) {
  json object;
  object[std::string(record_names.at(entry.index()))] =
      std::visit([](const auto& each) { return encode(each); }, entry);
  const std::string text = object.dump();
  return line_checksum(text) + ' ' + text + '\n';
}

/// Nothing if the line is damaged. Throws `error` if it is sound but of another version.
inline std::optional<record> parse_journal_line(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (line.size() < 10 || !line.starts_with(line_checksum(line.substr(9)))) return std::nullopt;
  try {
    const json object = json::parse(line.substr(9));
    if (object.contains("run") && object["run"].at("version") != journal_version) {
      fail("it has format version ", object["run"]["version"].dump(), ", and this drover reads ",
           journal_version, ". Use a newer drover, or another folder");
    }
    for (std::size_t kind = 0; kind != record_names.size(); ++kind) {
      const auto body = object.find(std::string(record_names.at(kind)));
      if (body != object.end()) return decode<record>(json::array({kind, *body}));
    }
  } catch (const json::exception&) {  // NOLINT(bugprone-empty-catch): as good as damaged
  }
  return std::nullopt;
}

/// Reads the journals of all shards, and appends to that of one, whose lock the caller holds.
/// Failures throw `file_error`.
class journal {
 public:
  /// Applies all that is recorded to `known`, and changes no journal.
  journal(const std::filesystem::path& dir, std::size_t shard, history& known)
      : folder_(dir / "journal"), path_(folder_ / concat("shard-", shard, ".log")), known_(&known) {
    make_folder(folder_);
    read_news();
    known.drop_undefined();
  }

  /// Applies what other shards have written since the last call.
  void read_news() {
    std::error_code problem;
    for (const auto& entry : std::filesystem::directory_iterator(folder_, problem)) {
      const std::filesystem::path& path = entry.path();
      if (!path.filename().native().starts_with("shard-") || path.extension() != ".log") continue;
      if (!file_ || path != path_) about_file("read", path, [&] { read_on(path); });
    }
    if (problem) fail_file("read", folder_, problem.value());
  }

  /// Applies a record now. It reaches the file with the next `flush`.
  void append(const record& entry) {
    known_->apply(entry);
    pending_ += journal_line(entry);
  }

  /// After this, a kill loses nothing.
  void flush() {
    if (pending_.empty()) return;
    std::size_t& size = consumed_[path_];
    if (!file_) {
      file_ = unique_fd(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
      check(file_ && ::ftruncate(file_.get(), static_cast<off_t>(size)) == 0);  // a torn line
    }
    check(append_within_limit(file_.get(), size, pending_));
    size += pending_.size();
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
  /// Opens the file anew each time, which is when a network file system looks for changes.
  void read_on(const std::filesystem::path& path) {
    std::size_t& consumed = consumed_[path];
    const unique_fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file || ::lseek(file.get(), static_cast<off_t>(consumed), SEEK_SET) < 0) {
      fail_file("read", path, errno);
    }
    errno = 0;
    const std::string text = read_all(file.get());
    // To take a failed read for the end would cut the rest off.
    if (errno == EIO || errno == ESTALE || errno == EISDIR) fail_file("read", path, errno);
    std::size_t damaged = 0;
    const std::size_t whole = text.rfind('\n') + 1;  // zero if there is no whole line
    for (const std::string_view line : split(std::string_view(text).substr(0, whole), "\n")) {
      if (const std::optional<record> entry = parse_journal_line(line)) {
        known_->apply(*entry);
      } else {
        ++damaged;
      }
    }
    consumed += whole;
    if (damaged > 0) notice("skipped ", damaged, " damaged line(s) of ", path.native());
  }

  void check(bool succeeded) const {
    if (!succeeded) fail_file("write", path_, errno);
  }

  std::filesystem::path folder_;
  std::filesystem::path path_;
  history* known_;
  std::map<std::filesystem::path, std::size_t> consumed_;  // the bytes of whole lines
  unique_fd file_;
  std::string pending_;
  bool unsynced_ = false;
};

}  // namespace drover::detail::trials
