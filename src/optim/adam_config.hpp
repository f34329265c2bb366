#pragma once

#include "dtrain/config/keys.hpp"

namespace dtrain::optim {

struct AdamConfig {
  double beta2 = 0.999;
  double epsilon = 1e-8;

  void declare(config::Keys& keys) {
    keys.add("optim.beta2", beta2, "the beta2 of Adam, AdamW, LAMB, and the AdamW within Muon").fraction();
    keys.add("optim.epsilon", epsilon, "the epsilon of Adam, AdamW, LAMB, and the AdamW within Muon")
        .at_least(1e-30);
  }
};

}  // namespace dtrain::optim
