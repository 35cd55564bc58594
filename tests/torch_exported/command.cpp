// ./dev run --model, as a user runs it.

#include <cstdlib>
#include <optional>
#include <string>

#include <drover/os/descriptor.hpp>
#include <drover/sweep.hpp>

#include "files.hpp"

namespace exports {
namespace {

/// A folder with x.npy and y.npy.
struct command_folder {
  command_folder(const torch::Tensor& x, const torch::Tensor& y) {
    drover::save_npy(dir / "x.npy", drover::as_ref(x));
    drover::save_npy(dir / "y.npy", drover::as_ref(y));
  }

  /// What the program prints, and then "exit" with its code.
  [[nodiscard]] std::string run(const std::string& arguments) const {
    return run_with("--x x.npy --y y.npy --devices cpu " + arguments);
  }

  [[nodiscard]] torch::Tensor predict(const std::string& arguments) const {
    REQUIRE_THAT(run_with("--predict " + arguments), ContainsSubstring("exit 0"));
    return drover::as_torch(drover::arena().load(dir / "predictions.npy"));
  }

  [[nodiscard]] std::string run_with(const std::string& arguments) const {
    const std::string command = concat("cd '", dir.path().native(), "' && ('" LSTM_PROGRAM "' ",
                                       arguments, "; echo exit $?) >output 2>&1");
    REQUIRE(std::system(command.c_str()) == 0);  // NOLINT(bugprone-command-processor)
    return drover::detail::read_text(dir / "output");
  }

  support::scratch dir;
};

struct model_config {
  std::string model;
  double learning_rate;
  std::optional<double> dropout;
};

std::string model(const std::string& name) { return " --model " + file(name).string(); }

}  // namespace

TEST_CASE("--model sweeps files over rates and seeds, and saves weights that have learnt") {
  torch::manual_seed(1);
  const torch::Tensor x = torch::randn({251, 4}, torch::kFloat64);
  const command_folder at(x, x.sum(1) + 3);
  fs::copy_file(file("mlp"), at.dir / "a.pt2");
  const std::string options = " --lr 0.02,1e-6 --repeats 2 --dir run --save best.safetensors";
  const std::string both = "--model a.pt2" + model("linear") + options;
  CHECK_THAT(at.run(both + " --epochs 1"), ContainsSubstring("exit 0"));
  const std::string output = at.run(both + " --epochs 4");  // which trains them on
  CHECK_THAT(output, ContainsSubstring("\n   4  ") && ContainsSubstring("loss ±") &&
                         ContainsSubstring("exit 0"));
  CHECK(fs::exists(at.dir / "run/trials/7/best.safetensors"));
  fs::copy_file(file("linear"), at.dir / "a.pt2", fs::copy_options::overwrite_existing);
  CHECK_THAT(at.run(both + " --epochs 4"),
             ContainsSubstring("argument") && ContainsSubstring("exit 1"));
  fs::remove(at.dir / "a.pt2");
  CHECK(torch::mse_loss(at.predict("best.safetensors --x x.npy"), x.sum(1) + 3).item<double>() < 1);
}

TEST_CASE(
    "--model starts each repeat from a draw of the file's, or with --fine-tune from the first") {
  const command_folder at(torch::randn({52, 4}), torch::randn({52}));
  const bool keeps = GENERATE(false, true);
  const fs::path path = zoo() / "draws.pt2";
  CHECK_THAT(at.run(concat("--model ", path, " --lr 1e-12 --epochs 1 --repeats 2 --dir run",
                           keeps ? " --fine-tune" : "")),
             ContainsSubstring("exit 0"));
  for (const int repeat : {0, 1}) {
    drover::exported_module first(path, {.draw = keeps ? 0 : repeat});
    auto kept =
        drover::read_state_dict(at.dir / concat("run/trials/", repeat, "/best.safetensors"));
    CHECK(kept.contains("x_mean") != keeps);
    std::erase_if(kept, [](const auto& each) { return each.first.find('.') == std::string::npos; });
    require_close(kept, drover::state_dict(first), 1e-6);
  }
}

TEST_CASE("--model trains a tabular network on the compiled step") {
  torch::manual_seed(1);
  const torch::Tensor codes = torch::randint(3, {400, 1});
  const command_folder at(torch::cat({torch::randn({400, 3}), codes}, 1), codes.squeeze(1));
  CHECK_THAT(at.run(concat("--model ", zoo() / "tabular.pt2",
                           " --classify --lr 0.02 --epochs 4 --dir run")),
             ContainsSubstring("step of 1 trial: It is compiled") && ContainsSubstring("exit 0"));
  CHECK(drover::read_sweep<model_config>(at.dir / "run")[0].score < 0.2);
}

TEST_CASE("--model trains sparse embeddings") {
  const torch::Tensor x = torch::randint(10, {52, 3});
  const command_folder at(x, torch::zeros({52, 4}));
  CHECK_THAT(at.run(concat("--model ", zoo() / "sparse_bag.plain.pt2", " --lr 0.01 --epochs 1")),
             ContainsSubstring("1 completed") && ContainsSubstring("exit 0"));
}

TEST_CASE(
    "--model takes a file whose eval() is a guess only on trust, or in a folder that began so") {
  const command_folder at(torch::randn({52, 4}), torch::randn({52}));
  const std::string line = concat("--model ", zoo() / "siren.plain.pt2", " --lr 0.01 --dir run");
  CHECK_THAT(at.run(line + " --epochs 1"),
             ContainsSubstring("--trust-eval") && ContainsSubstring("exit 1"));
  CHECK_THAT(at.run(line + " --epochs 1 --trust-eval"), ContainsSubstring("exit 0"));
  CHECK_THAT(at.run(line + " --epochs 2"),
             ContainsSubstring("after 2 epochs") && ContainsSubstring("exit 0"));
}

TEST_CASE(
    "--model searches the architectures and dropouts of one file, with two inputs, for Python") {
  const support::scratch files;
  support::run_python({"-B", SUITE_FOLDER "/architectures.py", "write", files.path()});
  const fs::path path = files / "nets.pt2";
  CHECK(drover::architectures_in(path) ==
        std::vector<std::string>{"width=2 deep=false", "width=2 deep=true", "width=8 deep=false",
                                 "width=8 deep=true"});
  CHECK_THROWS_WITH(drover::exported_module(path), ContainsSubstring("one of its 4 model(s)"));
  CHECK_THROWS_WITH(drover::exported_module(path, {.architecture = "width=3 deep=true"}),
                    ContainsSubstring("does not name one"));
  drover::exported_module net(path, {.draw = 1, .architecture = "lr=0.1 deep=true width=8.0"});
  CHECK(net.named_parameters()["body.3.weight"].sizes().vec() == drover::shape{8, 8});

  const auto varies = [&] {
    const torch::Tensor x = torch::ones({9, 2});
    return !net(x, torch::zeros({9}, torch::kInt64)).std().lt(1e-6).item<bool>();
  };
  CHECK_FALSE(varies());
  net.set_dropout(0.5, "body.2");
  CHECK(varies());
  net.eval();
  CHECK_FALSE(varies());
  CHECK_THROWS_WITH(net.set_dropout(0.5, "table"), ContainsSubstring("no dropout in \"table\""));
  CHECK_THROWS_WITH(net.set_dropout(1), ContainsSubstring("below 1"));

  const command_folder at(torch::zeros({1}), torch::zeros({1}));
  const std::string data = concat(" --x ", files / "d.npz:numbers", " --x ", files / "d.npz:codes");
  CHECK_THAT(at.run_with(concat("--model ", path, data, " --y ", files / "d.npz",
                                " --devices cpu --classify --lr 0.05 --dropout 0,0.2 ",
                                "--epochs 3 --folds 2 --ensemble --save ", files / "best")),
             ContainsSubstring("8 completed") &&
                 ContainsSubstring("width=8 deep=true learning_rate=0.05 dropout=0.2"));
  drover::save_npy(files / "predictions.npy", at.predict(concat(files / "best", data)));
  support::run_python({"-B", SUITE_FOLDER "/architectures.py", "check", files.path()});
}

TEST_CASE("--model explains a model that does not suit the data") {
  const command_folder at(torch::zeros({20, 4}), torch::arange(20));
  const auto [arguments, message] = GENERATE(table<std::string, const char*>({
      {model("fixed"), "batch size is fixed"},
      {model("lstm") + " --trust-eval", "must have 3 dimensions"},
      {model("branching"), "gives [4] for each sample"},
      {model("mlp") + " --classify", "20 classes"},
      {model("matrix") + " --classify", "gives [2, 10] for each sample"},
      {model("mlp") + " --hidden 8", "excludes"},
  }));
  CHECK_THAT(at.run(arguments), ContainsSubstring(message) && ContainsSubstring("exit 1"));
}

}  // namespace exports
