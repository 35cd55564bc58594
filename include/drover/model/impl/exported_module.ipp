#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/io/file_error.hpp>
#include <drover/model/detail/exported/archive.hpp>
#include <drover/model/detail/exported/initial_weights.hpp>
#include <drover/model/detail/exported/module_tree.hpp>
#include <drover/model/detail/exported/program.hpp>
#include <drover/model/detail/exported/traps.hpp>
#include <drover/model/exported_module.hpp>
#include <drover/os/error.hpp>

namespace drover {

std::vector<std::string> architectures_in(const std::filesystem::path& path) {
  return detail::about_file("open", path,
                            [&] { return detail::exported::archive(path).architectures(); });
}

exported_module::exported_module(const std::filesystem::path& path, const exported_options& options)
    : Module("drover::exported_module") {
  try {
    detail::about_file("open", path, [&] { open(path, options); });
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
  if (evaluation_ && std::ranges::count(evaluating, false) == 0)
    return evaluation_->run(inputs, {});
  for (const std::size_t each : modeless_) evaluating[each] = false;
  for (const std::size_t each : unknown_) {
    if (evaluating[each]) refuse_to_guess(each);
  }
  return training_->run(inputs, evaluating);
}

void exported_module::train(bool on) {
  if (!on && !evaluation_ && !unknown_.empty()) refuse_to_guess(unknown_.front());
  Module::train(on);
}

void exported_module::refuse_to_guess(std::size_t module) const {
  const std::string name = training_->source().name_of_module(module);
  if (evaluation_) {
    detail::fail(name, " may read its mode, so it cannot evaluate while another part trains. Keep ",
                 "the whole model in one mode, or export it with that part in eval()");
  }
  detail::fail("eval() would be a guess: ", name,
               " has or may have a forward of its own, and the file has only ",
               "its training mode. ", detail::exported::use_the_exporter,
               "\nOr, if only its dropouts and norms depend on the mode, set trust_eval");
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

void exported_module::set_dropout(double rate, const std::string& submodule) {
  if (!(rate >= 0) || rate >= 1)
    detail::fail("a rate of dropout is at least 0 and below 1, not ", rate);
  if (evaluation_) evaluation_->set_dropout(rate, submodule);
  if (training_->set_dropout(rate, submodule)) return;
  detail::fail("the model has no dropout", submodule.empty() ? "" : " in \"" + submodule + '"',
               ". Export it with an nn.Dropout, of any rate");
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

void exported_module::open(const std::filesystem::path& path, const exported_options& options) {
  if (options.draw < 0) detail::fail("draws count from 0, so there is no draw ", options.draw);
  detail::exported::archive file(path);
  file.choose(options.architecture);
  detail::exported::graph first = file.graph_of("model");
  const auto state = file.state_of("model");
  const std::optional<detail::exported::exporter_notes> checked = file.notes();
  if (checked) draws_ = checked->draws;
  if (options.draw % draws_ != 0) file.load_draw(options.draw % draws_, state);
  const auto load = [&](const std::string& name, detail::exported::graph stated) {
    const auto constants = file.constants_of(name);
    for (const auto& each : constants) constants_.push_back(each.second);
    return std::make_shared<program>(std::move(stated), state, constants);
  };
  training_ = load("model", std::move(first));
  if (file.has_program("eval")) {
    evaluation_ = load("eval", file.graph_of("eval"));
  } else {
    training_->require_both_modes();
  }
  if (!checked && !options.trust_gradients) require_no_trap(*training_);
  for (const std::size_t each : training_->source().own_code) {
    if (checked && checked->ignore_mode.contains(training_->source().modules[each])) {
      modeless_.push_back(each);
    } else if (!options.trust_eval) {
      unknown_.push_back(each);
    }
  }
  detail::exported::module_tree tree(*this);
  for (const std::string& each : training_->source().modules)
    modules_.push_back(tree.module_at(each));
  tree.add_weights(*training_);
}

}  // namespace drover
