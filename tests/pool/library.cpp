#include "library.hpp"

#include <drover/pool/this_task.hpp>

namespace pool_test {
namespace {
int version() { return static_cast<int>(drover::this_task::id()); }
}  // namespace
}  // namespace pool_test

drover::detail::call library_version_call() {
  return drover::detail::task_binding<pool_test::version, void>::make();
}
