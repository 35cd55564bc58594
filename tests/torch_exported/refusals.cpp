// What cannot be run is refused when the file is opened, with the cause and the remedy.

#include <cstddef>
#include <string>

#include <drover/os/descriptor.hpp>

#include "files.hpp"

namespace exports {
namespace {

std::string refusal_of(const fs::path& path) {
  try {
    const drover::exported_module net(path);
  } catch (const drover::file_error& e) {
    CHECK(e.path() == path);
    return e.what();
  }
  return "it was opened";
}

}  // namespace

TEST_CASE("an export that cannot be trained as it is gets a cause and a remedy") {
  const auto [name, cause, remedy] = GENERATE(table<const char*, const char*, const char*>({
      {"fixed", "input.size(0) must be 4", "drover_export"},
      {"evaluating", "exported in evaluation mode", "drover_export"},
      {"evaluating_but_one", "exported in evaluation mode", "drover_export"},
      {"decomposed", "dialect \"ATEN\"", "without run_decompositions()"},
      {"one_mode", "the model draws random numbers with torch.ops.aten.randn_like",
       "drover_export"},
      {"noisy", "the module \"0\" draws random numbers", "drover_export"},
      {"through_view", "changes sums", "drover_export"},
      {"unsaved", "changes sums", "persistent buffer"},
      {"custom", "torch.ops.mine.twice.default", "PyTorch's own"},
      {"cond", "torch.ops.higher_order.cond", "torch.where"},
      {"autocast", "torch.autocast", "precision"},
      {"number", "returns something that is no tensor", "only tensors"},
      {"overlapping", "different views of the same memory", "take the view in forward"},
      {"meta", "lacks the elements of", "meta device"},
      {"version", "version 9.", "PyTorch 2.11"},
      {"future", "torch.ops.aten.gelu_2030.default", "later LibTorch"},
      {"file", "torch.ops.aten.from_file.default", "only ATen's tensor operators"},
      {"argument", "no argument epsilon", "that version of PyTorch"},
      {"pickled", "0.weight is stored as a pickle", "plain tensor"},
      {"old", "weights are a pickle", "PyTorch 2.11 or later"},
      {"short", "lacks the elements of 0.weight", "Export"},
      {"bomb", "weight_0 is compressed", "torch.export.save"},
  }));
  CAPTURE(name);
  CHECK_THAT(refusal_of(file(name)), ContainsSubstring(cause) && ContainsSubstring(remedy));
}

TEST_CASE("a file of another kind is refused") {
  const support::scratch dir;
  CHECK_THAT(refusal_of(dir / "absent.pt2"), ContainsSubstring("No such file"));
  CHECK_THAT(refusal_of(dir.path()), ContainsSubstring("directory"));
  CHECK_THAT(refusal_of(dir.write("empty.pt2", "")), ContainsSubstring("torch.export.save"));
  CHECK_THAT(refusal_of(folder() / "mlp.facts"), ContainsSubstring("torch.export.save"));
  CHECK_THAT(refusal_of(folder() / "script.pt"), ContainsSubstring("TorchScript"));
}

TEST_CASE("a file that is cut short or has a changed byte is refused, or computes the same") {
  const support::scratch dir;
  const std::string whole = drover::detail::read_text(file("mlp"));
  const torch::Tensor x = inputs_of("mlp")[0];
  const torch::Tensor wanted = drover::exported_module(file("mlp"))(x);
  for (std::size_t at = 0; at < whole.size(); at += 41) {
    CAPTURE(at);
    REQUIRE(refusal_of(dir.write("cut.pt2", whole.substr(0, at))) != "it was opened");
    std::string changed = whole;
    changed[at] ^= 1;
    const fs::path path = dir.write("changed.pt2", changed);
    if (refusal_of(path) == "it was opened")
      REQUIRE(torch::equal(drover::exported_module(path)(x), wanted));
  }
}

}  // namespace exports
