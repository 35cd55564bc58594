#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/report/mistake_watch.hpp>
#include <drover/sweep/detail/report/progress_display.hpp>
#include <drover/sweep/detail/report/report_writer.hpp>
#include <drover/sweep/detail/report/summary.hpp>
#include <drover/sweep/detail/report/tensorboard.hpp>
#include <drover/sweep/detail/run/sweep_runner.hpp>
#include <drover/sweep/detail/store/collect.hpp>
#include <drover/sweep/sweep.hpp>

namespace drover::detail::trials {

task_options options_for(const trial_order& order, task_options task) {
  task.name = concat("trial ", order.number);
  task.seed = order.seed;
  task.log = log_file(order.folder.parent_path().parent_path(), order.number);
  return task;
}

sweep_account run_sweep(const sweep_options& options, identity sweep, const sweep_names& names,
                        config_supply supply, pool_adapter pool, const result_sink& collect) {
  trial_recorder recorder(options, std::move(sweep), supply, pool.threads);
  history& known = recorder.known();
  std::optional<evolution> population = supply.evolution;
  trial_queue queue(std::move(supply), recorder);

  tensorboard_writer curves(known, options.dir, names.config);
  report_writer reports(known, options.dir, names, recorder.lock());
  std::optional<progress_display> display;
  std::vector<sweep_observer*> observers{&curves, &reports};
  if (!options.quiet)
    observers.push_back(&display.emplace(known, queue, options.dir, recorder.part(), names.config));
  mistake_watch mistakes(known, options, recorder.this_run().sweep, [&](const std::string& line) {
    display ? display->say("drover: " + line) : notice(line);
  });
  observers.push_back(&mistakes);

  sweep_runner(options, std::move(population), recorder, queue, std::move(pool), observers).run();
  std::string summary = summarise(known, options.dir, names.config);
  for (sweep_observer* each : observers) each->run_ended(summary);
  collect_results(known, options.dir, collect);
  return {.summary = std::move(summary), .plans_more = known.plans_more()};
}

}  // namespace drover::detail::trials
