#include "simulator/host_launcher.hpp"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace simulator {
namespace {

namespace fs = std::filesystem;
using drover::detail::concat;

constexpr std::string_view platform = R"(
#include <coroutine>
extern "C" float expf(float) noexcept, tanhf(float) noexcept;
struct fiber {
  struct promise_type {
    fiber get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
  std::coroutine_handle<> handle;
};
static thread_local struct { unsigned x, y; } threadIdx, blockIdx, gridDim;
static thread_local void* block;
static thread_local int barrier;
#define KERNEL static fiber
#define SHARED_MEMORY *(block_memory*)block
#define __device__
#define __syncthreads() if (constexpr int own = __COUNTER__ + 1; own != DROPPED) { barrier = own; co_await std::suspend_always{}; }
)";

constexpr std::string_view scheduler = R"(
static_assert(__COUNTER__ == BARRIERS);
static void launch(fiber (*kernel)(job), const job& work, unsigned blocks, unsigned members) {
  constexpr unsigned threads = SAMPLES * UNITS;
  unsigned long long random = 1;
  gridDim = {blocks, members};
  for (unsigned number = 0; number != blocks * members; ++number) {
    blockIdx = {number % blocks, number / blocks};
    block = __builtin_memset(__builtin_malloc(SHARED_BYTES), 0xff, SHARED_BYTES);
    struct thread { unsigned index; fiber running; } all[threads];
    for (unsigned i = 0; i != threads; ++i) all[i] = {i, kernel(work)};
    while (!all[0].running.handle.done()) {
      for (unsigned i = 0, first = 0; i != threads; ++i) {
        random = random * 6364136223846793005 + 1442695040888963407;
        thread& drawn = all[i + (random >> 33) % (threads - i)];
        const thread next = drawn;
        drawn = all[i], all[i] = next;
        threadIdx.x = next.index, barrier = 0;
        next.running.handle.resume();
        if (i == 0) first = barrier;
        if (barrier != first) __builtin_abort();
      }
    }
    for (thread& each : all) each.running.handle.destroy();
    __builtin_free(block);
  }
}
extern "C" void forward(const job& work, unsigned blocks, unsigned members) { launch(FORWARD, work, blocks, members); }
extern "C" void backward(const job& work, unsigned blocks, unsigned members) { launch(BACKWARD, work, blocks, members); }
)";

/// The compiler gets only PATH, since it must not load the rehearsal.
void compile(const std::string& source, const fs::path& library) {
  create_directories(library.parent_path());
  const std::string own = concat(library.string(), '.', ::gettid());
  std::ofstream(own + ".cpp") << source;
  std::vector<std::string> words{HOST_COMPILER, "-std=c++20", "-O1", "-w",        "-shared",
                                 "-fPIC",       "-o",         own,   own + ".cpp"};
#ifdef __SANITIZE_ADDRESS__
  words.insert(words.end(), {"-fsanitize=address,bounds", "-fno-sanitize-recover=all"});
#endif
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  std::string path = concat("PATH=", std::getenv("PATH"));
  const std::array<char*, 2> environment{path.data(), nullptr};
  pid_t compiler = 0;
  if (::posix_spawn(&compiler, argv[0], nullptr, nullptr, argv.data(), environment.data()) == 0)
    ::waitpid(compiler, nullptr, 0);
  fs::rename(own, library);
  fs::remove(own + ".cpp");
}

}  // namespace

host_kernel* host_kernel_for(const layer_shape& shape, const std::string& pass, int dropped) {
  const std::string source = concat("#define DROPPED ", dropped, "\n#define BARRIERS ",
                                    barrier_count, '\n', source_for(shape, platform), scheduler);
  const fs::path library = fs::path(HOST_KERNELS) / concat(std::hash<std::string>()(source), ".so");
  if (!exists(library)) compile(source, library);
  void* const loaded = ::dlopen(library.c_str(), RTLD_NOW);
  if (loaded == nullptr) throw std::runtime_error(::dlerror());
  return reinterpret_cast<host_kernel*>(::dlsym(loaded, pass.c_str()));
}

}  // namespace simulator
