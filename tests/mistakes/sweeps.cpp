// Must not compile. check.cmake says what the comments mean.

#include <vector>

#include <drover/sweep/sweep.hpp>

using drover::process_pool;

void takes_two(drover::trial& trial, int config, int first, int second);

void forgets_an_argument(process_pool<>& pool, const std::vector<int>& configs) {
  drover::sweep<takes_two>(pool, configs, {}, 1);  // error: needs one argument for each parameter
}

void forgets_the_options(process_pool<>& pool, const std::vector<int>& configs) {
  drover::sweep<takes_two>(pool, configs, 1, 2);  // error: needs its options
}

void takes_a_pointer(drover::trial& trial, int config, const float* data);

void passes_a_pointer(process_pool<>& pool, const std::vector<int>& configs, const float* data) {
  const drover::sweep_options options;
  drover::sweep<takes_a_pointer>(pool, configs, options, data);  // error: pass a value, a container
}

struct pointing {
  double lr;
  const double* data;
};

void takes_pointing(drover::trial& trial, pointing config);

void has_a_pointer_in_its_config(process_pool<>& pool, const std::vector<pointing>& configs) {
  drover::sweep<takes_pointing>(pool, configs, {});  // error: Use numbers, strings, containers
}
