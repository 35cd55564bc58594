// Must not compile. check.cmake says what the comments mean.

#include <memory>

#include <torch/optim/adam.h>

#include <drover/train/checkpoint.hpp>

void gives_a_pointer(drover::trial& trial, std::unique_ptr<torch::optim::Optimizer>& optimiser) {
  const drover::checkpoint state{trial, optimiser};  // error: Pass *pointer
}

void gives_a_group_one_optimiser(drover::trial_group& group, torch::optim::Adam& adam) {
  const drover::checkpoint state{group, adam};  // error: with an element for each member
}
