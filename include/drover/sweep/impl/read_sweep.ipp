#pragma once

#include <filesystem>
#include <string>
#include <system_error>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/report/summary.hpp>
#include <drover/sweep/detail/store/collect.hpp>
#include <drover/sweep/detail/store/journal.hpp>
#include <drover/sweep/detail/store/same_names.hpp>
#include <drover/sweep/read_sweep.hpp>

namespace drover::detail::trials {

sweep_account read_folder(const std::filesystem::path& dir, const std::string& config_type,
                          const std::string& value_type, const sweep_names& names,
                          const result_sink& collect) {
  if (std::error_code problem; !std::filesystem::exists(journal_folder(dir), problem) && !problem) {
    fail(dir, " holds no sweep. Give the folder that was the sweep's sweep_options::dir");
  }
  history known;
  const journal_reader reader(dir, known);
  const auto require = [&](const char* what, const std::string& is, const std::string& asked) {
    if (asked.empty() || asked == is) return;
    fail("cannot read the sweep in ", dir, ": ", what, " is ", is, ", not ", asked,
         ". Give read_sweep a type with the same fields");
  };
  for (const run_record& run : known.runs()) {
    require("its config type", run.sweep.config_type, config_type);
    require("what a trial returns", run.sweep.value_type, value_type);
  }
  if (const auto found = first_renaming(known, names)) {
    fail("cannot read the sweep in ", dir, ": ", *found);
  }
  collect_results(known, dir, collect);
  return {.summary = summarise(known, dir, names.config),
          .finished = known.out_of_time() || !has_work_left(known),
          .has_best = leader(known).has_value()};
}

}  // namespace drover::detail::trials
