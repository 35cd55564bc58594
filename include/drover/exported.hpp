#pragma once

// Trains a model that Python saved with torch.export. It needs no pool and no sweep.

#include <drover/model/exported_module.hpp>
