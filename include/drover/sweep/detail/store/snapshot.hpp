#pragma once

#include <cerrno>
#include <filesystem>
#include <string>
#include <system_error>

#include <drover/io/detail/atomic_file.hpp>
#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/store/model_shelf.hpp>
#include <drover/sweep/detail/store/records.hpp>

// A copy of a paused trial's files, from which its forks start. Failures throw `file_error`.
namespace drover::detail::trials {

/// Does nothing if there is no such file.
inline void copy_durably(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::error_code problem;
  const auto size = std::filesystem::file_size(from, problem);
  if (problem == std::errc::no_such_file_or_directory) return;
  const std::string bytes = read_text(from);
  if (problem || bytes.size() != size) fail_file("copy", from, problem ? problem.value() : errno);
  write_atomically(to, bytes);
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
