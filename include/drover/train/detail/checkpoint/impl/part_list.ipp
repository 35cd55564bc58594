#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include <drover/train/detail/checkpoint/optimiser_part.hpp>
#include <drover/train/detail/checkpoint/part_list.hpp>
#include <drover/train/detail/checkpoint/part_saver.hpp>

namespace drover::detail::trials {

part_list::part_list(group_state& trial) : saver_(std::make_unique<part_saver>(trial)) {}

part_list::~part_list() = default;

void part_list::add_part(std::unique_ptr<part> next) { saver_->add_part(std::move(next)); }

kept_variables part_list::variables() { return saver_->variables(); }

void part_list::share(bool on) { saver_->sharing = on; }

void part_list::keep_changes() { saver_->keep_changes(); }

void part_list::add_model(std::function<torch::nn::Module&()> model) {
  saver_->add_model(std::move(model));
}

void part_list::add_queue(std::function<pipeline*()> line) { saver_->add_queue(std::move(line)); }

void part_list::add_generator(at::Generator& generator) {
  add_part(std::make_unique<generator_part>(generator));
}

void part_list::add_value(any_variable value) {
  add_part(std::make_unique<value_part>(std::move(value)));
}

template <class Options, class State>
void part_list::add_optimiser_with(torch::optim::Optimizer& optimiser, const char* kind,
                                   steps::stepper* step) {
  add_part(std::make_unique<optimiser_part<Options, State>>(optimiser, kind, step));
}

#ifdef DROVER_SEPARATE_TORCH
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is part of a name
#define DROVER_COMPILE_FOR(kind)                                                              \
  template void                                                                               \
  part_list::add_optimiser_with<torch::optim::kind##Options, torch::optim::kind##ParamState>( \
      torch::optim::Optimizer&, const char*, steps::stepper*)
DROVER_COMPILE_FOR(SGD);
DROVER_COMPILE_FOR(Adam);
DROVER_COMPILE_FOR(AdamW);
DROVER_COMPILE_FOR(RMSprop);
DROVER_COMPILE_FOR(Adagrad);
DROVER_COMPILE_FOR(LBFGS);
#undef DROVER_COMPILE_FOR
#endif

}  // namespace drover::detail::trials
