#pragma once

#include <dlfcn.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <vector>

// The CPUs that the program may use. If OpenMP is told to bind its threads, it binds the main one
// too, perhaps before `main`, and every thread and process started from there would inherit that.
namespace drover::detail {

inline constexpr std::array openmp_binding_variables{"OMP_PROC_BIND", "OMP_PLACES",
                                                     "GOMP_CPU_AFFINITY", "KMP_AFFINITY"};

class cpu_mask {
 public:
  /// Empty if it cannot be read.
  static cpu_mask of_this_thread() noexcept {
    cpu_mask mask;
    ::sched_getaffinity(0, bytes, mask.sets_.data());
    return mask;
  }

  /// This thread's, or all of OpenMP's places if it has bound this thread to one of them.
  static cpu_mask of_program() {
    const cpu_mask own = of_this_thread();
    if (std::ranges::none_of(openmp_binding_variables, std::getenv)) return own;
    const auto places = openmp<int()>("omp_get_num_places");
    const auto size_of = openmp<int(int)>("omp_get_place_num_procs");
    const auto list = openmp<void(int, int*)>("omp_get_place_proc_ids");
    if (places == nullptr || size_of == nullptr || list == nullptr) return own;
    cpu_mask all;
    bool bound = false;
    for (int place = places(); place-- > 0;) {
      std::vector<int> cpus(static_cast<std::size_t>(size_of(place)));
      list(place, cpus.data());
      cpu_mask one;
      for (const int cpu : cpus) {
        one.add(cpu);
        all.add(cpu);
      }
      bound = bound || one == own;
    }
    return bound ? all : own;
  }

  [[nodiscard]] std::size_t count() const noexcept {
    return static_cast<std::size_t>(CPU_COUNT_S(bytes, sets_.data()));
  }

  void apply_to_this_thread() const noexcept { ::sched_setaffinity(0, bytes, sets_.data()); }

  bool operator==(const cpu_mask& other) const noexcept {
    return CPU_EQUAL_S(bytes, sets_.data(), other.sets_.data());
  }

 private:
  using storage = std::array<cpu_set_t, 8>;  // room for 8,192 CPUs
  static constexpr std::size_t bytes = sizeof(storage);

  template <class Function>
  static Function* openmp(const char* name) noexcept {
    return reinterpret_cast<Function*>(::dlsym(RTLD_DEFAULT, name));
  }

  void add(int cpu) noexcept { CPU_SET_S(static_cast<std::size_t>(cpu), bytes, sets_.data()); }

  storage sets_{};
};

/// While it lives, the threads and processes that this thread starts get all the program's CPUs.
class unbound_thread {
 public:
  unbound_thread() {
    const cpu_mask all = cpu_mask::of_program();
    widened_ = all != own_;
    if (widened_) all.apply_to_this_thread();
  }
  unbound_thread(const unbound_thread&) = delete;
  unbound_thread& operator=(const unbound_thread&) = delete;
  ~unbound_thread() {
    if (widened_) own_.apply_to_this_thread();
  }

 private:
  cpu_mask own_ = cpu_mask::of_this_thread();
  bool widened_ = false;
};

}  // namespace drover::detail
