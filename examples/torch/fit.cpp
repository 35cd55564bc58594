// Tunes a classifier on a table for a minute, and predicts with an ensemble of the best.
// table.npz has the arrays x, y and new_x.
#include <drover/fit.hpp>

// clang-format off
struct config { double lr; int width; double dropout; };

drover::learner make(config c, const drover::fit_context& data) {
  using namespace torch::nn;
  const Sequential net(Linear(data.inputs[0][0], c.width), GELU(), Dropout(c.dropout),
                       Linear(c.width, data.classes));
  return {net, drover::loss::cross_entropy, {.lr = c.lr, .epochs = 100, .patience = 5}};
}

int main(int argc, char** argv) {
  drover::init(argc, argv);
  auto table = drover::arena().load_all("table.npz").tensors;
  const auto data = drover::cross_validation(drover::rows(table.at("x"), table.at("y")));
  const auto space = drover::search_space<config>{}.log_uniform(&config::lr, 1e-4, 0.1)
      .log_integer(&config::width, 8, 256).uniform(&config::dropout, 0, 0.5);
  drover::process_pool pool;
  const auto results = drover::fit<make>(pool, drover::tpe{space}, data,
                                         {.dir = "runs/fit", .time_limit = drover::seconds(60)});
  drover::save_npy("labels.npy", results.ensemble().predict(table.at("new_x")));
}
