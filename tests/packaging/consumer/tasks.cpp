// Runs tasks on shared data, from the program and from a shared library.

#include <cstdio>
#include <numeric>
#include <string_view>

#include <drover/drover.hpp>

#include "library.hpp"

namespace {

double total(drover::shared_tensor x) {
  double sum = 0;
  drover::prefetch_queue batches{drover::rows(x), {.batch_size = 64, .shuffle = true}};
  for (auto [rows] : batches.epoch(0)) {
    for (const float value : rows.values<float>()) sum += value;
  }
  return sum;
}

bool catches_the_librarys_error(drover::process_pool<>& pool) {
  try {
    run_failing_task(pool);
  } catch (const drover::task_error& e) {
    return std::string_view(e.what()).find("on purpose") != std::string_view::npos;
  }
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  drover::init(argc, argv);
  const drover::arena arena;
  const drover::writable_tensor draft = arena.allocate<float>({250, 4});
  const auto cells = draft.values<float>();
  std::iota(cells.begin(), cells.end(), 1.0F);
  const drover::shared_tensor x = draft.freeze();

  drover::process_pool pool{{.workers = 2}};
  const double sum = pool.submit<total>(x).get();
  const double most = largest(pool, x);
  const bool caught = catches_the_librarys_error(pool);
  std::printf("total %g, largest %g, error %s\n", sum, most, caught ? "caught" : "lost");
  return sum == 500'500 && most == 1000 && caught ? 0 : 1;
}
