#pragma once

#include "tuner/strategy.h"

namespace opsmith {

// The `xgb` strategy: evolves many candidates against a cost model, and measures the most
// promising.
std::unique_ptr<Strategy> make_guided_strategy(StrategyContext context);

}  // namespace opsmith
