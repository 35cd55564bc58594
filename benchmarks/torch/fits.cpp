// Whole programs that call drover::fit on plain torch::nn modules. The peers are in fits.py and
// fits_jax.py, with the same jobs.

#include <array>
#include <cstddef>
#include <string>

#include "../harness/side.hpp"
#include "fit_jobs.hpp"

namespace {
namespace fits {

using namespace fit_jobs;

/// `make_job` runs while the workers start.
template <class MakeJob>
void serve_fit(const std::string& model, MakeJob make_job) {
  bench::serve(bench::counted(bench::cpus(), "worker"), [&](bench::round kind) {
    drover::process_pool pool{{.workers = static_cast<std::size_t>(bench::cpus()),
                               .threads_per_worker = 1,
                               .devices = "cpu"}};
    torch::set_num_threads(1);
    const bench::stopwatch watch;
    job work = make_job();
    if (kind == bench::round::warm_up) work.configs.resize(1);
    const auto results =
        drover::fit<make>(pool, work.configs, work.data,
                          {.dir = bench::new_folder(), .quiet = true}, model, work.epochs);
    bench::check(results.finished(), "every trial to finish");
    for (const auto& trial : results)
      bench::check(trial.score && *trial.score < work.good_loss, "a model that has learnt");
    return watch.seconds();
  });
}

/// The arguments are the counts of rows, folds and trials.
void scale_fit(bench::arguments counts) {
  serve_fit("mlp", [&] {
    const tables::table all(std::stoi(counts[0]));
    return job{drover::cross_validation({shared(all.x), shared(all.numbers())},
                                        {.folds = std::stoi(counts[1])}),
               grid(std::stoi(counts[2]), {32}), 5, 1};
  });
}

const std::array sides{bench::side("fit",
                                   [](bench::arguments model) {
                                     serve_fit(model[0], [&] { return job_for(model[0]); });
                                   }),
                       bench::side("scale_fit", scale_fit)};

}  // namespace fits
}  // namespace
