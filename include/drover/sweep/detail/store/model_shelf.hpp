#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <drover/io/detail/atomic_file.hpp>
#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/store/objective.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/store/sealed_file.hpp>

namespace drover::detail::trials {

/// The models of one trial that are its best, or may become so again because a report is replaced
/// or the trial goes back to a checkpoint. A model never changes, and is known by its checksum. One
/// is shown as best.safetensors, and the others wait as best-<checksum>.safetensors.
class model_shelf {
 public:
  explicit model_shelf(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// A model of version 1 has no checksum, and goes by its epoch.
  static std::string id_in_version_1(const std::string& epochs) { return "drover-1-" + epochs; }

  /// The file of the model that made this report; with no report, whichever is shown. It reads only
  /// headers, and is empty if there is none.
  [[nodiscard]] std::filesystem::path find(const point* report) const {
    const auto fits = [&](const std::filesystem::path& path) {
      const std::optional<tensor_file> file = open_header(path);
      if (!file) return false;
      const std::string score = note_of(file->metadata(), "drover.score");
      return report == nullptr ||
             (note_of(file->metadata(), "drover.epochs") == std::to_string(report->epoch) &&
              (score.empty() || score == score_text(report->value)));
    };
    if (::access(folder_.c_str(), F_OK) != 0) return {};
    if (fits(folder_ / best_file) || shows_own_file()) return folder_ / best_file;
    if (report != nullptr && fits(folder_ / earned_file)) return folder_ / earned_file;
    for (const std::string& id : report != nullptr ? listed() : std::set<std::string>()) {
      if (fits(path_of(id))) return path_of(id);
    }
    return {};
  }

  /// Whether best.safetensors is a file of the user's, which the training function may have
  /// written.
  [[nodiscard]] bool shows_own_file() const {
    const std::optional<tensor_file> file = open_header(folder_ / best_file);
    return file && !file->metadata().contains(version_note) &&
           !file->metadata().contains(checksum_note) && !file->metadata().contains("drover.epochs");
  }

  /// Learns what earlier attempts left, and returns all of it.
  std::set<std::string> open() {
    waiting_ = listed();
    std::set<std::string> all = waiting_;
    if (::access((folder_ / best_file).c_str(), F_OK) == 0 && !shows_own_file()) {
      shown_ = id_of(folder_ / best_file);
      all.insert(shown_);
    }
    return all;
  }

  /// Every model, with its file. Call `open` first.
  [[nodiscard]] std::map<std::string, std::filesystem::path> files() const {
    std::map<std::string, std::filesystem::path> all;
    for (const std::string& id : waiting_) all[id] = path_of(id);
    if (!shown_.empty()) all[shown_] = folder_ / best_file;
    return all;
  }

  /// Where a model waits.
  [[nodiscard]] std::filesystem::path path_of(const std::string& id) const {
    return folder_ / concat("best-", id, ".safetensors");
  }

  [[nodiscard]] bool holds(const std::string& id) const {
    return id == shown_ || (waiting_.contains(id) && id_of(path_of(id)) == id);
  }

  /// For a model that it does not hold: the file that may have been that one, if there is any.
  [[nodiscard]] std::filesystem::path damaged_file(const std::string& id) const {
    if (waiting_.contains(id)) return path_of(id);
    return shown_ == "damaged" ? folder_ / best_file : "";
  }

  /// Shows a new model, and returns its checksum.
  std::string add(const std::vector<named_ref>& tensors, const std::string& config, int epochs,
                  std::optional<double> score, metadata notes = {}) {
    notes.insert({{"drover.config", config}, {"drover.epochs", std::to_string(epochs)}});
    if (score) notes["drover.score"] = score_text(*score);
    notes = sealed(digest_of(tensors), std::move(notes));
    if (notes[checksum_note] == shown_) return shown_;
    put_away();
    write_safetensors(folder_ / best_file, tensors, notes);
    return shown_ = notes[checksum_note];
  }

  /// Shows none if it does not hold this one.
  void show(const std::string& id) {
    if (id == shown_) return;
    const bool held = holds(id);
    put_away();
    shown_.clear();
    const std::filesystem::path best = folder_ / best_file;
    if (!held) {
      ::unlink(best.c_str());
      return;
    }
    if (std::rename(path_of(id).c_str(), best.c_str()) != 0) fail_file("restore", best, errno);
    shown_ = id;
  }

  /// Deletes the waiting models that are not wanted, once there is one to show.
  void keep_only(const std::set<std::string>& wanted) {
    if (shown_.empty()) return;
    std::erase_if(waiting_, [&](const std::string& id) {
      if (id != shown_ && wanted.contains(id)) return false;
      ::unlink(path_of(id).c_str());
      return true;
    });
  }

 private:
  static std::string score_text(double score) { return json_text(encode(score)); }

  static std::string id_of(const std::filesystem::path& path) {
    const std::optional<tensor_file> file = open_sealed(path);
    if (!file) return "damaged";
    const std::string checksum = note_of(file->metadata(), checksum_note);
    const auto epochs = leading_number(note_of(file->metadata(), "drover.epochs"));
    return checksum.empty() ? id_in_version_1(std::to_string(epochs.value_or(0))) : checksum;
  }

  /// The trial's own files may lie here too.
  [[nodiscard]] std::set<std::string> listed() const {
    std::set<std::string> ids;
    std::error_code none;
    for (const auto& entry : std::filesystem::directory_iterator(folder_, none)) {
      const std::string stem = entry.path().stem();
      if (!stem.starts_with("best-") || entry.path().extension() != ".safetensors") continue;
      const std::string id = stem.substr(5);
      const bool checksum =
          id.size() == 16 && id.find_first_not_of("0123456789abcdef") == std::string::npos;
      if (checksum || id.starts_with(id_in_version_1(""))) ids.insert(id);
    }
    return ids;
  }

  void put_away() {
    if (shown_.empty()) return keep_own_file();
    set_aside(folder_ / best_file, path_of(shown_));
    waiting_.insert(shown_);
  }

  void keep_own_file() const {
    if (!shows_own_file()) return;
    std::filesystem::path aside;
    for (int n = 1; aside.empty() || std::filesystem::exists(aside); ++n) {
      aside = folder_ / concat("yours-", n, ".safetensors");
    }
    set_aside(folder_ / best_file, aside);
    notice("drover did not write ", folder_ / best_file, ", so it has moved that file to ", aside);
  }

  std::filesystem::path folder_;
  std::string shown_;
  std::set<std::string> waiting_;
};

// A copy of a paused trial's files, from which its forks start. Failures throw `file_error`.

/// Nothing if there is no such file. A size from `stat` will not do as a check, since NFS caches
/// that.
inline std::optional<std::string> read_whole(const std::filesystem::path& path) {
  const unique_fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  struct stat opened{};
  if (!file || ::fstat(file.get(), &opened) != 0) fail_file("read", path, errno);
  std::string bytes = read_all(file.get());
  if (std::ssize(bytes) < opened.st_size) fail_file("read", path, errno);
  return bytes;
}

/// Does nothing if there is no such file.
inline void copy_durably(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (const std::optional<std::string> bytes = read_whole(from)) write_atomically(to, *bytes);
}

/// Copies all that a checkpoint leads to: its reports, and its models, which then wait.
inline void lend_snapshot(const std::filesystem::path& from, const std::filesystem::path& to) {
  copy_durably(from / reports_file, to / reports_file);
  model_shelf lender(from);
  static_cast<void>(lender.open());
  for (const auto& [id, file] : lender.files()) copy_durably(file, model_shelf(to).path_of(id));
}

inline void take_snapshot(const std::filesystem::path& trial, const std::filesystem::path& to) {
  make_folder(to);
  lend_snapshot(trial, to);
  copy_durably(trial / latest_file, to / latest_file);
}

}  // namespace drover::detail::trials
