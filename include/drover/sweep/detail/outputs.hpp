#pragma once

#include <fcntl.h>

#include <filesystem>
#include <string>
#include <system_error>

#include <drover/io/detail/atomic_file.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/report.hpp>
#include <drover/sweep/detail/table.hpp>

namespace drover::detail::trials {

/// The journal has the same text, so a failure here loses nothing.
inline void append_to_log(const std::filesystem::path& path, const std::string& text) {
  const unique_fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (file) write_all(file.get(), text + '\n');
}

/// Writes the files that sum up all shards. Throws `file_error`.
inline void write_outputs(const history& known, const std::filesystem::path& dir,
                          const std::string& summary) {
  const results_table table(known);
  write_atomically(dir / "results.csv", results_csv(table));
  const std::string title = (dir / "").lexically_normal().parent_path().filename();
  write_atomically(dir / "report.html", report_html(known, table, title, summary));

  // Where there are no links, the results still name the file.
  std::error_code ignored;
  if (std::filesystem::is_symlink(dir / best_file, ignored)) {
    std::filesystem::remove(dir / best_file, ignored);
  }
  if (const auto best = known.leader()) {
    const std::filesystem::path target = trial_folder("", *best) / best_file;
    if (std::filesystem::exists(dir / target, ignored)) {
      std::filesystem::create_symlink(target, dir / best_file, ignored);
    }
  }
}

}  // namespace drover::detail::trials
