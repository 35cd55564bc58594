#pragma once

// Searches over configs that survive any interruption, and the three components under them.

#include <drover/drover.hpp>
#include <drover/sweep/describe_config.hpp>
#include <drover/sweep/options.hpp>
#include <drover/sweep/pbt.hpp>
#include <drover/sweep/read_sweep.hpp>
#include <drover/sweep/results.hpp>
#include <drover/sweep/search.hpp>
#include <drover/sweep/search_space.hpp>
#include <drover/sweep/sweep.hpp>
#include <drover/sweep/tpe.hpp>
#include <drover/sweep/trial.hpp>
#include <drover/sweep/trial_group.hpp>
