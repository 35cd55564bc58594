// A library to preload. As NFS may, it has `stat` give the size and the times that a file had when
// this thread first asked about its path. `fstat` of an open file stays true.

#include <dlfcn.h>
#include <sys/stat.h>

#include <map>
#include <string>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int stat(const char* path, struct stat* found) noexcept {
  static auto* const real = reinterpret_cast<decltype(&stat)>(::dlsym(RTLD_NEXT, "stat"));
  // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): it must outlive all callers
  thread_local auto* const first = new std::map<std::string, struct stat>();
  const int result = real(path, found);
  if (result == 0 && S_ISREG(found->st_mode))
    *found = first->try_emplace(path, *found).first->second;
  return result;
}
