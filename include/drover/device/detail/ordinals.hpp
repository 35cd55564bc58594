#pragma once

// CUDA numbers devices fastest first by a rule of its own, so only its driver knows the order.

#ifdef DROVER_WITH_CUDA

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <cuda.h>

#include <drover/device/detail/driver.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>
#include <drover/os/text.hpp>

namespace drover::detail {

/// A UUID as NVML prints it after "GPU-" or "MIG-".
inline std::string uuid_digits(const CUuuid& uuid) {
  constexpr std::string_view hex = "0123456789abcdef";
  std::string text;
  for (const char part : uuid.bytes) {
    const auto byte = static_cast<unsigned char>(part);
    const std::size_t at = text.size();
    if (at == 8 || at == 13 || at == 18 || at == 23) text += '-';
    text += hex[byte / 16U];
    text += hex[byte % 16U];
  }
  return text;
}

/// The `uuid_digits` of this process's devices, by ordinal. CUDA must have been started.
inline std::vector<std::string> uuids_by_ordinal(const driver_table& cuda) {
  int count = 0;
  cuda.device_count(&count);
  std::vector<std::string> uuids;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    CUuuid uuid{};
    cuda.device_at(&device, ordinal);
    cuda.device_uuid(&uuid, device);
    uuids.push_back(uuid_digits(uuid));
  }
  return uuids;
}

/// Ends the answer of a probe process, so that one cut short is not taken for a short list.
inline constexpr char probe_terminator = '.';

/// The life of a probe process: it starts the driver with no mask, makes no context and exits.
[[noreturn]] inline void run_probe(int answer_fd) noexcept {
  try {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::unsetenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe): the only thread
    const driver_table own;              // another thread may have been building the shared one
    own.init(0U);
    std::string answer;
    for (const std::string& uuid : uuids_by_ordinal(own)) answer += uuid + '\n';
    write_all(answer_fd, answer + probe_terminator);
  } catch (...) {
    ::_exit(EXIT_FAILURE);
  }
  ::_exit(EXIT_SUCCESS);
}

/// Appends to `text` until the answer or the pipe ends. Returns false if `patience` runs out first.
inline bool read_answer(int fd, std::string& text, std::chrono::milliseconds patience) {
  using clock = std::chrono::steady_clock;
  const auto deadline = clock::now() + patience;
  std::array<char, 1024> chunk{};
  while (!text.ends_with(probe_terminator)) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - clock::now());
    if (left.count() <= 0) return false;
    pollfd readable{.fd = fd, .events = POLLIN, .revents = 0};
    if (::poll(&readable, 1, static_cast<int>(left.count())) <= 0) continue;
    const ssize_t n = uninterrupted([&] { return ::read(fd, chunk.data(), chunk.size()); });
    if (n <= 0) break;
    text.append(chunk.data(), static_cast<std::size_t>(n));
  }
  return true;
}

/// The `uuid_digits` of every device of the machine, by ordinal, learnt in a forked child so that
/// CUDA stays unstarted here. Empty if the child cannot be made, fails or outlasts `patience`.
inline std::optional<std::vector<std::string>> probe_ordinals(
    std::chrono::milliseconds patience = std::chrono::seconds(30)) {
  pipe_ends pipe = make_pipe();

  // The child keeps every signal blocked, so that none of the program's handlers runs in it.
  sigset_t all{};
  sigset_t before{};
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t child = ::fork();
  if (child == 0) run_probe(pipe.write.get());
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (child < 0) return std::nullopt;
  pipe.write = unique_fd();

  std::string answer;
  bool ending = read_answer(pipe.read.get(), answer, patience);
  if (!ending) {
    ::kill(child, SIGKILL);
    ending = read_answer(pipe.read.get(), answer, std::chrono::seconds(2));
  }
  // A child stuck in the kernel's driver outlives even SIGKILL, and is not waited for.
  uninterrupted([&] { return ::waitpid(child, nullptr, ending ? 0 : WNOHANG); });

  if (!answer.ends_with(probe_terminator)) return std::nullopt;
  answer.pop_back();
  const std::vector<std::string_view> uuids = split(answer, "\n");
  return std::vector<std::string>(uuids.begin(), uuids.end());
}

}  // namespace drover::detail

#endif
