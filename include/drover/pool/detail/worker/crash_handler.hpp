#pragma once

#include <execinfo.h>
#include <fcntl.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <drover/os/this_process.hpp>
#include <drover/pool/detail/wire/status_page.hpp>

namespace drover::detail {

/// Leaves a dying worker's stack and memory map on its status page. Making sense of them needs
/// the heap, which may be what broke, so that is left to the parent.
class DROVER_VISIBLE crash_handler {
 public:
  /// A handler could not do this safely. It is slow the first time, and a fork inherits it.
  static void load_unwinder() noexcept {
    std::array<void*, 1> unused{};
    ::backtrace(unused.data(), 1);
  }

  /// `page` must live until the process ends.
  void install(const status_page& page) {
    page_ = &page;
    owner_ = ::getpid();
    load_unwinder();

    constexpr std::size_t stack_size = std::size_t{128} << 10U;  // so a stack overflow is seen too
    stack_t stack{};
    if (::sigaltstack(nullptr, &stack) == 0 && (stack.ss_flags & SS_DISABLE) != 0) {
      stack_ = std::make_unique_for_overwrite<std::array<std::byte, stack_size>>();
      stack = {.ss_sp = stack_.get(), .ss_flags = 0, .ss_size = stack_size};
      ::sigaltstack(&stack, nullptr);
    }

    struct sigaction action{};
    action.sa_sigaction = [](int signal, siginfo_t* info, void* context) {
      process_wide<crash_handler>().record(signal, *info, *static_cast<ucontext_t*>(context));
      std::signal(signal, SIG_DFL);
      std::raise(signal);
    };
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP}) {
      ::sigaction(signal, &action, nullptr);
    }
  }

 private:
  void record(int signal, const siginfo_t& info, ucontext_t& context) {
    if (::getpid() != owner_) return;
    std::signal(SIGALRM, SIG_DFL);
    ::alarm(5);  // the unwinder can deadlock on a lock that the crashed thread held
    while (entered_.exchange(true)) ::pause();  // another thread crashed first, and will end us

    const status_page& page = *page_;
    page->crash_signal = signal;
    page->fault_address = info.si_code > 0 ? info.si_addr : nullptr;
    const mcontext_t registers = context.uc_mcontext;
    page->crash_point = last_instruction(context.uc_mcontext, info);
    const int maps = ::open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    for (auto room = page.map_text(); !room.empty();) {
      const ssize_t n = ::read(maps, room.data(), room.size());
      if (n <= 0) break;
      page->map_size += static_cast<std::size_t>(n);
      room = room.subspan(static_cast<std::size_t>(n));
    }
    page->frame_count = ::backtrace(page->frames.data(), static_cast<int>(page->frames.size()));
    context.uc_mcontext = registers;  // for a core dump
  }

  /// After a call through a bad pointer there is no code to unwind from, so this takes the
  /// registers back into the call.
  static std::uintptr_t last_instruction([[maybe_unused]] mcontext_t& registers,
                                         [[maybe_unused]] const siginfo_t& info) noexcept {
#if defined(__x86_64__)
    greg_t& next = registers.gregs[REG_RIP];
    if (info.si_signo == SIGSEGV && info.si_code > 0 &&
        next == reinterpret_cast<greg_t>(info.si_addr)) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      next = *reinterpret_cast<const greg_t*>(registers.gregs[REG_RSP]) - 1;
      registers.gregs[REG_RSP] += 8;
    }
    return static_cast<std::uintptr_t>(next);
#elif defined(__aarch64__)
    if (info.si_signo == SIGSEGV && info.si_code > 0 &&
        registers.pc == reinterpret_cast<std::uintptr_t>(info.si_addr)) {
      registers.pc = registers.regs[30] - 4;
    }
    return registers.pc;
#else
    return 0;
#endif
  }

  const status_page* page_ = nullptr;
  pid_t owner_ = 0;
  std::shared_ptr<void> stack_;
  std::atomic<bool> entered_{false};
};

}  // namespace drover::detail
