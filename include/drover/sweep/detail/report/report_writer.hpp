#pragma once

#include <fcntl.h>

#include <filesystem>
#include <string>
#include <system_error>

#include <drover/io/detail/atomic_file.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/report/page.hpp>
#include <drover/sweep/detail/report/table.hpp>
#include <drover/sweep/detail/run/sweep_observer.hpp>
#include <drover/sweep/detail/store/collect.hpp>

namespace drover::detail::trials {

/// Adds each failure to its trial's log, and at the end writes the files that sum up all shards.
class report_writer final : public sweep_observer {
 public:
  report_writer(const history& known, const std::filesystem::path& dir)
      : known_(&known), dir_(std::filesystem::absolute(dir)) {}

  /// The journal has the same text, so a failure to write loses nothing.
  void trial_ending(const end_record& end) override {
    if (end.outcome != outcome::failed) return;
    const std::filesystem::path path = log_file(dir_, end.trial);
    const unique_fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (file) write_all(file.get(), end.error + '\n');
  }

  /// Throws `file_error`.
  void run_ended(const std::string& summary) override {
    const results_table table(*known_);
    write_atomically(dir_ / "results.csv", results_csv(table));
    const std::string title = (dir_ / "").lexically_normal().parent_path().filename();
    write_atomically(dir_ / "report.html", report_html(*known_, table, title, summary));
    link_best_model();
  }

 private:
  /// Where there are no links, the results still name the file.
  void link_best_model() const {
    std::error_code ignored;
    if (std::filesystem::is_symlink(dir_ / best_file, ignored)) {
      std::filesystem::remove(dir_ / best_file, ignored);
    }
    if (const auto best = leader(*known_)) {
      const std::filesystem::path model = best_model_of(*known_, *best, dir_);
      if (model.empty()) return;
      std::filesystem::create_symlink(trial_folder("", *best) / model.filename(), dir_ / best_file,
                                      ignored);
    }
  }

  const history* known_;
  std::filesystem::path dir_;
};

}  // namespace drover::detail::trials
