// Many copies of one program on one folder. Their trials only sleep, for 0.05 to 5 seconds.

#include <spawn.h>
#include <sys/inotify.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include <drover/drover.hpp>
#include <drover/sweep.hpp>

#include "harness/side.hpp"

namespace {
namespace copies {

constexpr std::size_t trials_each = 56;  // about a minute

struct config {
  double x = 0;
};

/// Its length comes from its seed, so that no search can favour the short ones.
double sleep_a_while(drover::trial& trial, config c) {
  const double length = 0.05 * std::pow(100, drover::generator(trial.seed()).uniform());
  std::this_thread::sleep_for(drover::seconds(length));
  trial.report("loss", c.x);
  return length;
}

/// The arguments are the count of copies, "list" or "tpe", and the folder.
void copy(bench::arguments given) {
  const std::size_t trials = trials_each * std::stoul(given[0]);
  const auto space = drover::search_space<config>{}.uniform(&config::x, 0, 1);
  const drover::sweep_options options{.dir = given[2], .minimize = "loss", .quiet = true};
  drover::process_pool pool{{.workers = 1, .devices = "cpu"}};
  const auto results =
      given[1] == "tpe"
          ? drover::sweep<sleep_a_while>(pool, drover::tpe{space, {.trials = trials}}, options)
          : drover::sweep<sleep_a_while>(pool, drover::random_search(space, trials), options);
  bench::check(results.finished() && results.size() == trials, "every trial to finish");
}

/// How often a folder and its files are opened, until `running` says no.
template <class Running>
double count_opens(int events, Running running) {
  double opens = 0;
  for (std::array<char, 65536> bytes{}; running();
       std::this_thread::sleep_for(drover::seconds(0.02))) {
    for (ssize_t size = 0; (size = ::read(events, bytes.data(), bytes.size())) > 0;) {
      inotify_event event{};
      for (const char* at = bytes.data(); at != bytes.data() + size;
           at += sizeof event + event.len) {
        std::memcpy(&event, at, sizeof event);
        bench::check((event.mask & IN_Q_OVERFLOW) == 0, "room for the events");
        opens += (event.mask & IN_OPEN) != 0 ? 1 : 0;
      }
    }
  }
  return opens;
}

/// The figures are the workers' busy share from the first copy's start to the last trial's end, and
/// the opens in the journals' folder for each trial and each second.
void scale_copies(bench::arguments given) {
  const std::filesystem::path dir = bench::new_folder();
  create_directories(dir / "journal");
  const int events = ::inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  // Closes come between the opens, which the kernel would otherwise merge.
  bench::check(::inotify_add_watch(events, (dir / "journal").c_str(), IN_OPEN | IN_CLOSE) >= 0,
               "a watch");
  std::array<std::string, 5> words{std::filesystem::read_symlink("/proc/self/exe"), "copy",
                                   given[0], given[1], dir};
  const std::array<char*, 6> command{words[0].data(), words[1].data(), words[2].data(),
                                     words[3].data(), words[4].data(), nullptr};
  const auto start = std::filesystem::file_time_type::clock::now();
  std::vector<pid_t> running(std::stoul(given[0]));
  for (pid_t& each : running)
    bench::check(::posix_spawn(&each, command[0], nullptr, nullptr, command.data(), environ) == 0,
                 "a copy");
  const double opens = count_opens(events, [&] {
    std::erase_if(running, [](pid_t each) {
      int status = 0;
      const bool ended = ::waitpid(each, &status, WNOHANG) == each;
      bench::check(status == 0, "every copy to succeed");
      return ended;
    });
    return !running.empty();
  });
  auto end = start;
  for (const auto& each : std::filesystem::directory_iterator(dir / "journal"))
    end = std::max(end, each.last_write_time());
  const double wall = drover::seconds(end - start).count();
  double busy = 0;
  const auto results = drover::read_sweep<config, double>(dir);
  for (const auto& trial : results) {
    bench::check(trial.attempts == 1, "one attempt at each trial");
    busy += trial.value.value_or(0);
  }
  bench::serve(given[0] + " copies", [&](bench::round) {
    return bench::figures{100 * busy / wall / std::stod(given[0]),
                          opens / static_cast<double>(results.size()), opens / wall};
  });
}

const std::array sides{bench::side("copy", copy), bench::side("scale_copies", scale_copies)};

}  // namespace copies
}  // namespace
