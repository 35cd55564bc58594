// How a whole program that has a pool starts, stops and dies.

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <termios.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include <drover/pool/detail/task/program.hpp>

#include "helpers.hpp"

namespace pool_test {
namespace {

const std::string one_task = add_scenario("one task", [] {
  process_pool pool{
      {.workers = 1,
       .start_timeout = drover::detail::environment_value("IMPATIENT").empty() ? 300s : 50ms}};
  const int result = pool.submit<twice>(21).get();
  std::cout << "result " << result << '\n';
  return 0;
});

TEST_CASE("forgetting init gives one error that shows the fix") {
  const std::string text = program(one_task, {"TEST_QUIRK=no init"}).finish();
  CHECK_THAT(text, ContainsSubstring("drover::init(argc, argv);"));
  CHECK(text.rfind("error: ") == 0);
}

TEST_CASE("a program whose workers miss init fails, and does not multiply") {
  CHECK_THAT(
      program(one_task, {"TEST_QUIRK=init in the parent only"}).finish(),
      ContainsSubstring("never reached drover::init") && ContainsSubstring("unconditionally"));
  CHECK_THAT(program(one_task, {"TEST_QUIRK=hang before init", "IMPATIENT=1"}).finish(),
             ContainsSubstring("never reached drover::init"));
}

TEST_CASE("what a program prints before init appears once") {
  CHECK(program(one_task, {"TEST_QUIRK=print before init"}).finish() ==
        "banner\nresult 42\nexited with code 0");
}

std::ptrdiff_t own_threads() { return support::entries_in("/proc/self/task"); }

const std::string count_threads = add_scenario("count threads", [] {
  process_pool pool{{.workers = 1}};
  say("has the thread: ", pool.submit<own_threads>().get() > 1);
  return 0;
});

TEST_CASE("if threads start before init, workers are executed afresh and have them too") {
  CHECK(program(count_threads, {"TEST_QUIRK=thread before init"}).finish() ==
        "has the thread: 1\nexited with code 0");
}

const std::string deleted = add_scenario("delete the program", [] {
  std::filesystem::remove(std::filesystem::read_symlink("/proc/self/exe"));
  return scenarios().at(one_task)();
});

TEST_CASE("a program that has been deleted can still start workers") {
  const support::scratch folder;
  std::filesystem::copy_file("/proc/self/exe", folder / "copy");
  CHECK(program(deleted, {}, {folder / "copy"}).finish() == "result 42\nexited with code 0");
}

#if !defined(__SANITIZE_THREAD__) && \
    !defined(__SANITIZE_ADDRESS__)  // they have threads, or need /proc
const std::string as_init = add_scenario("be the first process", [] {
  if (!support::mount_private_tmpfs("/dev/shm", "1m") || ::unshare(CLONE_NEWPID) != 0) return 77;
  const std::string verdict = support::forked([] {
    if (::mount("proc", "/proc", "proc", 0, nullptr) != 0) return support::no_namespaces;
    process_pool pool{{.workers = 1}};
    drover::future<int> result;
    std::thread([&] { result = pool.submit<twice>(::getpid()); }).join();
    return std::to_string(result.get());
  });
  say(verdict);
  return verdict == support::no_namespaces ? 77 : 0;
});

TEST_CASE("the parent may be a container's first process") {
  const std::string text = program(as_init).finish();
  if (text.ends_with("code 77")) SKIP(support::no_namespaces);
  CHECK(text == "2\nexited with code 0");
}

const std::string killed_in_private = add_scenario("be killed with private folders", [] {
  if (!support::mount_private_tmpfs("/dev/shm", "1m")) return 77;
  const support::scratch temporary;
  for (const char* stage : {"arena", "pool", "task"}) {
    program victim("reach each stage", {"TMPDIR=" + temporary.path().string()});
    victim.expect(stage);
    ::kill(-victim.pid(), SIGKILL);
    victim.finish();
  }
  say(support::entries_in("/dev/shm") + support::entries_in(temporary.path()), " files");
  return 0;
});

const std::string stages = add_scenario("reach each stage", [] {
  const shared_tensor x =
      drover::arena().allocate<float>({16 << 20}).freeze();  // more than /dev/shm holds
  say("arena");
  process_pool pool{{.workers = 2}};
  say("pool");
  const shared_tensor copy =
      pool.submit<[](const shared_tensor& t) { return drover::arena().copy(t); }>(x).get();
  say("task");
  block_forever();
  return 0;
});

TEST_CASE("a killed run leaves no file in /dev/shm or the temporary folder") {
  const std::string text = program(killed_in_private).finish();
  if (text.ends_with("code 77")) SKIP(support::no_namespaces);
  CHECK(text == "0 files\nexited with code 0");
}
#endif

void linger(int style) {
  if (style == 2 && ::fork() == 0) {
    ::setsid();
    if (::fork() != 0) ::_exit(0);  // a daemon, in a session of its own
    say("pid ", ::getpid());
    block_forever();
  }
  say("pid ", ::getpid());
  if (style == 0) say("pid ", ::getppid());
  for (std::atomic<bool> spin = style == 1; spin;) {
  }
  block_forever();
}

const std::string lingering = add_scenario("linger", [] {
  process_pool pool{{.workers = 3}};
  pool.map<linger>(std::vector{0, 1, 2})[0].wait();
  return 0;
});

TEST_CASE("when the parent is killed, every descendant is gone within two seconds") {
  for (const bool whole_group : {false, true}) {
    program parent(lingering);
    std::vector<process_watch> descendants;
    descendants.reserve(5);
    for (int i = 0; i < 5; ++i) descendants.emplace_back(std::stoi(parent.expect("pid ")));
    ::kill(whole_group ? -parent.pid() : parent.pid(), SIGKILL);
    const auto deadline = std::chrono::steady_clock::now() + 2s;
    for (const process_watch& each : descendants) {
      const auto left =
          std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
      CHECK(each.ends_within(std::max(left, 0ms)));
    }
  }
}

int announce_until_stopped(int number) {
  say("started ", number);
  await(drover::this_task::stop_requested);
  if (!drover::detail::environment_value("STUBBORN").empty()) block_forever();
  return number;
}

const std::string fifty_tasks = add_scenario("fifty tasks", [] {
  process_pool pool{{.workers = 2, .retries = 3, .stop_grace = 1h}};
  int finished = 0;
  int interrupted = 0;
  for (auto& result : pool.map<announce_until_stopped>(std::vector(50, 1))) {
    try {
      finished += result.get();
    } catch (const drover::task_error& e) {
      interrupted += e.kind() == failure::interrupted && result.attempts().empty();
    }
  }
  std::cout << finished << " finished, " << interrupted << " never started\n";
  return 0;
});

TEST_CASE("Ctrl-C and SIGTERM let running tasks end, start no more, and show in the exit status") {
  for (const int signal : {SIGINT, SIGTERM}) {
    program run(fifty_tasks);
    run.expect("started");
    run.expect("started");
    ::kill(signal == SIGINT ? -run.pid() : run.pid(), signal);
    CHECK_THAT(run.finish(),
               Catch::Matchers::EndsWith("2 finished, 48 never started\nwas killed by " +
                                         drover::detail::describe_signal(signal)));
  }
}

TEST_CASE("a second Ctrl-C kills at once") {
  program run(fifty_tasks, {"STUBBORN=1"});
  run.expect("started");
  ::kill(-run.pid(), SIGINT);
  run.expect("signal again");
  await([&] {  // a repeat within a moment counts as the first
    ::kill(-run.pid(), SIGINT);
    return !drover::detail::is_running(run.pid());
  });
  CHECK_THAT(run.finish(), ContainsSubstring("killed by SIGINT") && !ContainsSubstring("finished"));
}

const std::string guest = add_scenario("be a guest", [] {
  const auto handler_of = [](int signal) {
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    return action.sa_handler;
  };
  void (*const own)(int) = [](int) {};
  std::signal(SIGINT, own);
  std::signal(SIGCHLD, SIG_IGN);
  const auto broken_pipe = handler_of(SIGPIPE);
  {
    const process_pool quiet{{.handle_signals = false}};
    say("opted out ", handler_of(SIGTERM) == SIG_DFL);
    process_pool pool{{.workers = 1}};
    say("result ", pool.submit<twice>(1).get());
    ::kill(0, SIGINT);
    say("exit ", error_of(pool.submit<::_exit>(4)).exit_code());
    say("untouched ", handler_of(SIGINT) == own && handler_of(SIGCHLD) == SIG_IGN &&
                          handler_of(SIGPIPE) == broken_pipe);
  }
  say("restored ", handler_of(SIGTERM) == SIG_DFL);
  std::signal(SIGCHLD, SIG_DFL);  // LeakSanitizer waits for a child of its own
  return 0;
});

TEST_CASE("a program's own signal handling is left alone") {
  CHECK(program(guest).finish() ==
        "opted out 1\nresult 2\nexit 4\nuntouched 1\nrestored 1\nexited with code 0");
}

std::pair<std::ptrdiff_t, std::string> inheritance(const channel<pid_t>& started,
                                                   const channel<int>& gate) {
  gated(started, gate);
  return {open_descriptors() - 1,
          std::string(drover::detail::environment_value(drover::detail::role_variable))};
}

TEST_CASE("a worker inherits no descriptor but its streams, its socket and its working folder") {
  const drover::detail::unique_fd leaky(::socket(AF_UNIX, SOCK_STREAM, 0));  // without CLOEXEC
  process_pool pool{{.workers = 8}};
  const channel<pid_t> started(8);
  const channel<int> gate(1);
  auto results = pool.map<inheritance>(std::vector(8, started), gate);
  for (int i = 0; i < 8; ++i) static_cast<void>(started.receive());
  gate.close();
  for (auto& result : results) CHECK(result.get() == std::pair<std::ptrdiff_t, std::string>(5, ""));
}

bool read_input_then_wait(const channel<pid_t>& started, const channel<int>& gate) {
  const bool at_end = std::cin.get() == EOF;
  return gated(started, gate) == 1 && at_end;
}

const std::string on_terminal = add_scenario("run on a terminal", [] {
  const drover::detail::unique_fd terminal(::posix_openpt(O_RDWR | O_NOCTTY));
  std::array<char, 64> name{};
  if (!terminal || ::unlockpt(terminal.get()) != 0 ||
      ::ptsname_r(terminal.get(), name.data(), name.size()) != 0)
    return 77;
  // A shell's part: a session on the terminal, with the program as its foreground job.
  say(support::forked([&] {
    ::setsid();
    const drover::detail::unique_fd tty(::open(name.data(), O_RDWR));
    program job("take a second");
    const pid_t worker = std::stoi(job.expect("worker "));
    ::tcsetpgrp(tty.get(), job.pid());
    drover::detail::write_all(terminal.get(), "\x1a");  // Ctrl-Z
    for (const pid_t pid : {job.pid(), worker}) {
      await([&] {
        return drover::detail::read_text(drover::detail::concat("/proc/", pid, "/stat"))
                   .find(") T ") != std::string::npos;
      });
    }
    std::this_thread::sleep_for(3200ms);  // longer than the timeout, which is the point
    ::kill(-job.pid(), SIGCONT);
    return job.finish();
  }));
  return 0;
});

const std::string take_a_second = add_scenario("take a second", [] {
  const sigset_t resumed = drover::detail::signal_set({SIGCONT});
  ::pthread_sigmask(SIG_BLOCK, &resumed, nullptr);
  process_pool pool{{.workers = 1, .timeout = 3s}};
  const channel<pid_t> started(1);
  const channel<int> gate(1);
  auto result = pool.submit<read_input_then_wait>(started, gate);
  say("worker ", *started.receive());
  int signal = 0;
  ::sigwait(&resumed, &signal);
  gate.send(1);
  say("in time ", result.get());
  return 0;
});

TEST_CASE("Ctrl-Z suspends workers too, at no cost to their timeouts, and they read no input") {
  const std::string text = program(on_terminal).finish();
  if (text.ends_with("code 77")) SKIP("this system has no pseudo-terminals");
  CHECK_THAT(text, ContainsSubstring("in time 1"));
}

const std::string lead_and_pause = add_scenario("lead a session and pause", [] {
  ::setpgid(0, ::getpgid(::getppid()));  // a group's leader cannot start a session
  if (::setsid() < 0) return 1;
  std::signal(SIGHUP, SIG_DFL);
  process_pool pool{{.workers = 1}};
  say("worker ", pool.submit<own_pid>().get());
  std::raise(SIGSTOP);
  say("result ", pool.submit<twice>(21).get());
  return 0;
});

TEST_CASE("a service that is paused is not hung up on when its last worker dies",
          "[paused session]") {
  program service(lead_and_pause);
  const pid_t worker = std::stoi(service.expect("worker "));
  REQUIRE(::waitpid(service.pid(), nullptr, WUNTRACED) == service.pid());
  const process_watch watch(worker);
  ::kill(worker, SIGKILL);
  watch.await_end();
  ::kill(service.pid(), SIGCONT);
  CHECK_THAT(service.finish(), ContainsSubstring("result 42\nexited with code 0"));
}

class marked {
 public:
  explicit marked(int crossings) : crossings_(crossings) {}
  [[nodiscard]] int crossings() const { return crossings_; }

 private:
  int crossings_;
};

}  // namespace
}  // namespace pool_test

template <>
struct drover::codec<pool_test::marked> {
  static int encode(const pool_test::marked& m) { return m.crossings() + 1; }
  static pool_test::marked decode(int crossings) { return pool_test::marked(crossings); }
};

namespace pool_test {
namespace {

const std::string debugged = add_scenario("be debugged", [] {
  process_pool pool{{.workers = 2}, drover::setup<twice>(5)};
  say("same process ", pool.submit<own_pid>().get() == ::getpid());
  say("crossings ", pool.submit<echo<marked>>({.name = "chosen"}, marked(0)).get().crossings());
  say("state ", pool.submit<[](int& state) { return state; }>().get());
  say("error ", error_of(pool.submit<[] { throw std::runtime_error("boom"); }>()).message());
  return 0;
});

TEST_CASE("DROVER_INLINE runs tasks in the calling process, through the same serialisation") {
  CHECK(program(debugged, {"DROVER_INLINE=1"}).finish() ==
        "same process 1\ncrossings 2\nstate 10\nerror boom\nexited with code 0");
}

TEST_CASE("DROVER_PAUSE holds the chosen task and prints how to attach") {
  for (const char* choice : {"DROVER_PAUSE=2", "DROVER_PAUSE=chosen"}) {
    program run(debugged, {choice});
    run.expect("same process 0");
    const pid_t worker = std::stoi(run.expect("task 2 is paused. Attach with: gdb -p "));
    ::kill(worker, SIGCONT);
    CHECK(run.expect("crossings ") == "2");
  }
}

}  // namespace
}  // namespace pool_test
