#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include <drover/os/linkage.hpp>
#include <drover/pool/channel.hpp>
#include <drover/pool/detail/wire/signature.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>
#include <drover/sweep/trial.hpp>

// The task that a pool runs for each trial.
namespace drover::detail::trials {

struct verdict {
  std::size_t attempt = 0;
  ruling answer{};
};

struct bulletin {
  enum class kind : std::uint8_t { news, question, last };

  progress_record news{};
  kind is = kind::news;
};

struct trial_channels {
  channel<bulletin> news;
  channel<verdict> verdicts;
};

struct trial_exit {
  trials::outcome outcome = outcome::interrupted;
  std::string value = "null";  ///< as JSON
  bool value_in_file = false;
  std::uint64_t saved_work = 0;  ///< tells its checkpoints apart
};

/// For a question, it waits for the answer.
DROVER_RUNTIME ruling send_news(const trial_channels& line, const progress_record& news,
                                bulletin::kind is);

/// `line` must outlive the trial.
DROVER_RUNTIME trial begin_trial(trial_order order, const trial_channels& line);

DROVER_RUNTIME void keep_value(trial_exit& ending, const trial& running, const json& value);

template <auto Function, class Config, class... Arguments>
trial_exit run_trial(trial_order order, const trial_channels& line, Arguments... arguments) {
  auto config = decode<Config>(parse_json(order.config));
  using result = std::remove_cv_t<result_t<Function>>;
  order.returns_object = !std::is_void_v<result> && !std::is_scalar_v<result>;
  trial running = begin_trial(std::move(order), line);
  trial_state& state = trial_access::state_of(running);
  const auto call = [&] { return Function(running, std::move(config), std::move(arguments)...); };
  trial_exit ending;
  try {
    if constexpr (std::is_void_v<result>) {
      call();
      state.returned();
    } else {
      const auto value = call();
      state.returned();
      if constexpr (std::floating_point<result>) {
        const std::string& metric = state.order().goal.metric;
        if (!metric.empty() && !state.has_score()) state.report(metric, static_cast<double>(value));
      }
      keep_value(ending, running, encode(value));
    }
    state.close();
    ending.outcome = state.pruned() ? outcome::pruned : outcome::completed;
  } catch (const interruption&) {
    if (state.paused()) ending.outcome = outcome::paused;
    ending.saved_work = state.saved_work();
  } catch (...) {
    send_news(line, state.news(), bulletin::kind::last);
    throw;
  }
  send_news(line, state.news(), bulletin::kind::last);
  return ending;
}

}  // namespace drover::detail::trials

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/detail/trial/impl/trial_task.ipp>
#endif
