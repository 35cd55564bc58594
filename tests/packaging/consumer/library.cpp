#include "library.hpp"

#include <algorithm>
#include <stdexcept>

namespace {

float find_largest(drover::shared_tensor x) { return std::ranges::max(x.values<float>()); }

void give_up() { throw std::runtime_error("on purpose"); }

}  // namespace

float largest(drover::process_pool<>& pool, const drover::shared_tensor& x) {
  return pool.submit<find_largest>(x).get();
}

void run_failing_task(drover::process_pool<>& pool) { pool.submit<give_up>().get(); }
