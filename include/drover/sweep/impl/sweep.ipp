#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/report/event_relay.hpp>
#include <drover/sweep/detail/report/mistake_watch.hpp>
#include <drover/sweep/detail/report/progress_display.hpp>
#include <drover/sweep/detail/report/report_writer.hpp>
#include <drover/sweep/detail/report/summary.hpp>
#include <drover/sweep/detail/report/tensorboard.hpp>
#include <drover/sweep/detail/run/sweep_runner.hpp>
#include <drover/sweep/detail/store/collect.hpp>
#include <drover/sweep/sweep.hpp>

namespace drover::detail::trials {

task_options options_for(const group_order& order, const std::vector<task_options>& members,
                         const pool_options& pool) {
  const trial_order& first = order.members.front();
  task_options task = members.front();
  task.name = concat("trial ", first.number);
  task.seed = order.seed;
  task.log = without_pass(log_file(first.folder.parent_path().parent_path(), first.number));
  if (members.size() == 1) return task;

  task.name = concat("the stack of ", task.name);
  task.retries = 0;  // it is split instead
  if (!task.timeout) task.timeout = pool.timeout;
  for (const task_options& each : members | std::views::drop(1)) {
    const std::optional<seconds> limit = each.timeout ? each.timeout : pool.timeout;
    task.timeout = task.timeout && limit ? std::optional(*task.timeout + *limit) : std::nullopt;
    task.gpu_memory += std::min(each.gpu_memory, ~task.gpu_memory);
    task.host_memory += std::min(each.host_memory, ~task.host_memory);
  }
  return task;
}

future<std::vector<trial_exit>> submit_group(pool_core& pool, const group_order& order,
                                             task_spec task) {
  task.size_class = static_cast<std::uint16_t>(order.members.size());
  std::vector<task_spec> tasks;
  tasks.push_back(std::move(task));
  return future_access::make<std::vector<trial_exit>>(
      pool.submit(std::move(tasks), pool_core::admission::always).front());
}

sweep_account run_sweep(const sweep_options& options, identity sweep,
                        std::vector<sweep_argument> arguments, const sweep_names& names,
                        config_supply supply, pool_adapter pool, const result_sink& collect) {
  if (options.stack_size > 0 && !pool.shape_of) {
    fail("stack_size is for a function that takes (drover::trial_group&, std::vector<config>, ",
         "...). This one takes a single trial, so leave it unset");
  }
  run_record run{.sweep = std::move(sweep), .threads = pool.threads};
  for (const sweep_argument& each : std::exchange(arguments, {})) {
    run.sweep.arguments.push_back(each.fingerprint);
    run.argument_names.push_back(names_in(each.value, each.names));
  }
  for (const auto& [low, high] : supply.logarithmic) {
    const flat_fields before = flatten(low, names.config, "", list_items::also_apart);
    for (const auto& field : flatten(high, names.config, "", list_items::also_apart)) {
      if (std::ranges::count(before, field) == 0) run.logarithmic.push_back(field.first);
    }
  }
  trial_recorder recorder(options, std::move(run), names, supply);
  history& known = recorder.known();
  std::optional<evolution> population = supply.evolution;
  stack_planner planner(options, pool, known);
  trial_queue queue(std::move(supply), recorder, planner);

  tensorboard_writer curves(known, recorder.lock().way_in(), names.config);
  report_writer reports(known, options.dir, names, recorder.lock());
  std::optional<progress_display> display;
  std::vector<sweep_observer*> observers{&curves, &reports};
  if (!options.quiet)
    observers.push_back(
        &display.emplace(known, queue, options.dir, !recorder.lock().is_alone(), names.config));
  mistake_watch mistakes(known, options, recorder.this_run().sweep, [&](const std::string& line) {
    display ? display->say("drover: " + line) : notice(line);
  });
  observers.push_back(&mistakes);

  std::optional<event_relay> relay;
  if (options.on_report || options.on_end)
    observers.push_back(&relay.emplace(known, options, names.config));

  try {
    sweep_runner(options, std::move(population), recorder, queue, planner, std::move(pool),
                 observers)
        .run();
  } catch (const file_error&) {
    recorder.lock().require_held();  // which would be the cause
    throw;
  }
  std::string summary = summarise(known, options.dir, names.config);
  for (sweep_observer* each : observers) each->run_ended(summary);
  recorder.lock().leave();
  collect_results(known, options.dir, collect);
  return {.summary = std::move(summary),
          .finished = known.out_of_time() || !has_work_left(known),
          .has_best = leader(known).has_value()};
}

}  // namespace drover::detail::trials
