#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <torch/nn/module.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>

#include <drover/sweep/detail/store/digest.hpp>
#include <drover/train/detail/checkpoint/part.hpp>

namespace drover::detail::trials {

class model_part final : public part {
 public:
  /// `names` starts those of its tensors: it is "" for the first model, then "model2/".
  model_part(std::function<torch::nn::Module&()> model, std::string names)
      : part(stage::model), model_(std::move(model)), names_(std::move(names)) {}

  json save(save_context& to) override {
    json tensors = json_array();
    for (const auto& [name, tensor] : live_state(model_())) {
      add_item(tensors, encode(named_index(name, to.table.add_as(names_ + name, tensor))));
    }
    json training = json_array();
    json settings = json_array();
    for (torch::nn::Module* each : modules()) {
      add_item(training, encode(each->is_training()));
      const double* const setting = tunable_setting(*each);
      add_item(settings, setting != nullptr ? encode(*setting) : json_null());
    }
    json saved = json_object();
    add_field(saved, "tensors", std::move(tensors));
    add_field(saved, "training", std::move(training));
    add_field(saved, "settings", std::move(settings));
    add_field(saved, "description", encode(description()));
    return saved;
  }

  void prepare(const json& saved, restored_table& table) override {
    const tensor_dict live = live_state(model_());
    tensor_dict shapes;
    for (const auto& [name, index] : tensors_of(saved)) {
      shapes[name] = torch::empty(table.entry(index).sizes, torch::kMeta);
    }
    require_fitting(model_(), live, shapes);
    for (const auto& [name, index] : tensors_of(saved)) table.bind(index, live.at(name));
  }

  void restore(const json& saved, restore_context& from) override {
    const tensor_dict live = live_state(model_());
    for (const auto& [name, index] : tensors_of(saved)) {
      // Two that differ now may have been one tensor by the time that they were saved.
      const torch::Tensor& restored = from.table.at(index);
      if (!live.at(name).is_same(restored)) live.at(name).set_data(restored.detach());
    }
    restore_modes(field_of(saved, "training"));
    for (std::size_t i = 0; torch::nn::Module* each : modules()) {
      const json& value = item_of(field_of(saved, "settings"), i++);
      double* const setting = tunable_setting(*each);
      if (setting != nullptr && !value.is_null()) *setting = decode<double>(value);
    }
    if (from.when == restoring::for_good &&
        decode<std::string>(field_of(saved, "description")) != description()) {
      from.warn(
          concat("the options of its ", model_().name(), " are not as they were when it was ",
                 "saved, so it may not continue exactly. Set them at the start of every epoch"));
    }
  }

  void restore_stacked(const json& /*common*/, const json& /*own*/, const tensor_dict& file,
                       restore_context& /*from*/) override {
    json modes = json_array();
    for (const torch::nn::Module* each : modules()) add_item(modes, each->is_training());
    restore_version_1(modes, file);
  }

  void restore_version_1(const json& saved, const tensor_dict& file) override {
    tensor_dict own;
    for (const auto& [name, tensor] : file) {
      const bool another_model =
          names_.empty() && name.starts_with("model") && name.find('/') < name.find('.');
      if (name.starts_with(names_) && !name.starts_with("drover/") && !another_model) {
        own.emplace(name.substr(names_.size()), tensor);
      }
    }
    load_state_dict(model_(), own);
    for (const auto& each : model_().named_parameters()) {
      each->mutable_grad() = stored_like(file, "grad/" + each.key(), each.value());
    }
    restore_modes(saved);
  }

  void add_weights(tensor_dict& weights) override {
    for (const auto& [name, tensor] : live_state(model_())) {
      if (!fits_safetensors(tensor.scalar_type())) {
        fail("a checkpoint cannot hold ", name, ", since safetensors has no ",
             c10::toString(tensor.scalar_type()), "; convert it, with .to(torch::kFloat32) say");
      }
      weights[names_ + name] = tensor;
    }
  }

 private:
  using named_index = std::pair<std::string, std::int64_t>;

  static std::vector<named_index> tensors_of(const json& saved) {
    return decode<std::vector<named_index>>(field_of(saved, "tensors"));
  }

  [[nodiscard]] std::vector<torch::nn::Module*> modules() const { return modules_of(model_()); }

  void restore_modes(const json& training) const {
    for (std::size_t i = 0; torch::nn::Module* each : modules()) {
      each->train(decode<bool>(item_of(training, i++)));
    }
  }

  /// The options that programs change as they train: dropout's rate, and batch norm's momentum.
  static double* tunable_setting(torch::nn::Module& module) {
    using namespace torch::nn;
    const auto momentum = [](auto* norm) {
      std::optional<double>& value = norm->options.momentum();
      return value ? &*value : nullptr;
    };
    if (auto* m = module.as<DropoutImpl>()) return &m->options.p();
    if (auto* m = module.as<Dropout2dImpl>()) return &m->options.p();
    if (auto* m = module.as<Dropout3dImpl>()) return &m->options.p();
    if (auto* m = module.as<AlphaDropoutImpl>()) return &m->options.p();
    if (auto* m = module.as<BatchNorm1dImpl>()) return momentum(m);
    if (auto* m = module.as<BatchNorm2dImpl>()) return momentum(m);
    if (auto* m = module.as<BatchNorm3dImpl>()) return momentum(m);
    return nullptr;
  }

  /// A hash of the options that the model prints, which shows a change to any other.
  [[nodiscard]] std::string description() const {
    digest hash;
    for (const torch::nn::Module* each : modules()) {
      std::ostringstream text;
      each->pretty_print(text);
      const std::string line = std::move(text).str();
      if (line != each->name()) hash.add(std::string_view(line).substr(line.find('(') + 1));
    }
    return to_hex(hash.value(), 8);
  }

  std::function<torch::nn::Module&()> model_;
  std::string names_;
};

}  // namespace drover::detail::trials
