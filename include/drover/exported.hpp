#pragma once

// Trains a model that Python saved with torch.export. It needs no pool and no sweep.

#include <drover/torch/exported/exported_module.hpp>
