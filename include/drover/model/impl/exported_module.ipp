#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <drover/io/file_error.hpp>
#include <drover/model/detail/exported/archive.hpp>
#include <drover/model/detail/exported/initial_weights.hpp>
#include <drover/model/detail/exported/module_tree.hpp>
#include <drover/model/detail/exported/program.hpp>
#include <drover/model/exported_module.hpp>
#include <drover/os/error.hpp>

namespace drover {

exported_module::exported_module(const std::filesystem::path& path)
    : Module("drover::exported_module") {
  try {
    detail::about_file("open", path, [&] { open(path); });
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error& e) {
    throw file_error("open", path, e.what_without_backtrace());
  }
}

std::vector<torch::Tensor> exported_module::forward_all(torch::TensorList inputs) {
  std::vector<bool> evaluating;
  evaluating.reserve(modules_.size());
  for (const auto& each : modules_) evaluating.push_back(!(each ? *each : *this).is_training());
  const bool all_evaluate = std::ranges::count(evaluating, false) == 0;
  return evaluation_ && all_evaluate ? evaluation_->run(inputs, {})
                                     : training_->run(inputs, evaluating);
}

const std::vector<torch::Dtype>& exported_module::input_types() const noexcept {
  return training_->input_types();
}

void exported_module::reset_parameters(const std::string& submodule) {
  if (!submodule.empty() && !named_modules("", /*include_self=*/false).contains(submodule)) {
    detail::fail("the model has no submodule \"", submodule, "\"; print it to see their names");
  }
  detail::exported::initial_weights(*training_).draw(submodule);
}

void exported_module::to(torch::Device device, bool non_blocking) {
  Module::to(device, non_blocking);
  for (const torch::Tensor& each : constants_) each.set_data(each.to(device, non_blocking));
}

void exported_module::to(torch::Dtype dtype, bool /*non_blocking*/) {
  for (const torch::Tensor& each : parameters()) {
    if (each.scalar_type() == dtype) continue;
    detail::fail("an exported model cannot change its dtype to ", dtype, "; convert it before ",
                 "the export, or use drover::autocast");
  }
}

void exported_module::to(torch::Device device, torch::Dtype dtype, bool non_blocking) {
  to(dtype);
  to(device, non_blocking);
}

void exported_module::open(const std::filesystem::path& path) {
  detail::exported::archive file(path);
  detail::exported::graph first = file.graph_of("model");
  const auto state = file.state_of("model");
  const auto load = [&](const std::string& name, detail::exported::graph stated) {
    const auto constants = file.constants_of(name);
    for (const auto& each : constants) constants_.push_back(each.second);
    return std::make_shared<const program>(std::move(stated), state, constants);
  };
  training_ = load("model", std::move(first));
  if (file.has_program("eval")) {
    evaluation_ = load("eval", file.graph_of("eval"));
  } else {
    training_->require_both_modes();
  }
  detail::exported::module_tree tree(*this);
  for (const std::string& each : training_->source().modules)
    modules_.push_back(tree.module_at(each));
  tree.add_weights(*training_);
}

}  // namespace drover
