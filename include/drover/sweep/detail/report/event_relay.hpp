#pragma once

#include <cmath>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include <drover/sweep/detail/run/sweep_observer.hpp>
#include <drover/sweep/detail/store/fields.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/options.hpp>

namespace drover::detail::trials {

/// Calls the user's callbacks on a thread of its own, and waits for the last when it is destroyed.
class event_relay final : public sweep_observer {
 public:
  /// All three must outlive it.
  event_relay(const history& known, const sweep_options& options, const value_names& names)
      : known_(&known), options_(&options), names_(&names) {}
  event_relay(const event_relay&) = delete;
  event_relay& operator=(const event_relay&) = delete;
  ~event_relay() override {
    if (home_.is_here()) {
      thread_->join();
    } else {
      [[maybe_unused]] const auto* const left = thread_.release();  // a forked child has no thread
    }
  }

  void trial_reported(const progress_record& news) override {
    for (const point& each : news.points) {
      send(options_->on_report,
           {.trial = news.trial, .metric = each.metric, .value = each.value, .epochs = each.epoch});
    }
  }

  void trial_ended(std::size_t number) override {
    if (known_->status(number) < trial_status::failed) return;
    send(options_->on_end, {.trial = number,
                            .metric = known_->goal().metric,
                            .value = known_->score(number).value_or(NAN),
                            .epochs = (*known_)[number].epochs,
                            .status = known_->status(number)});
  }

 private:
  void send(const std::function<void(const trial_event&)>& callback, trial_event event) {
    if (!callback) return;
    const trial_record& definition = *(*known_)[event.trial].definition;
    event.repeat = static_cast<int>(event.trial - definition.trial);
    for (const auto& [name, leaf] : flatten(definition.config, *names_))
      event.config[name] = leaf_text(leaf);
    boost::asio::post(*thread_, [this, &callback, told = std::move(event)] {
      try {
        callback(told);
      } catch (const std::exception& e) {  // a tracker that is down must not end the sweep
        if (!std::exchange(has_failed_, true))
          notice("a callback of the sweep threw, and is still being called: ", e.what());
      }
    });
  }

  const history* known_;
  const sweep_options* options_;
  const value_names* names_;
  bool has_failed_ = false;
  std::unique_ptr<boost::asio::thread_pool> thread_ = std::make_unique<boost::asio::thread_pool>(1);
  home_process home_;
};

}  // namespace drover::detail::trials
