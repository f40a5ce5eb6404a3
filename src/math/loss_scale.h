// How the rows' two losses are divided and added, and so how their gradients arrive.
#pragma once

#include "math/inline.h"

namespace samedice::math {

struct LossScale {
  double z_factor = 0;
  bool z_loss_in_loss = true;
  double loss_divisor = 1;
  double z_divisor = 1;

  SAMEDICE_INLINE double z_loss(double undivided) const {
    return z_factor == 0 ? 0 : undivided / z_divisor;
  }
  SAMEDICE_INLINE double loss(double undivided, double undivided_z) const {
    return undivided / loss_divisor + (z_loss_in_loss ? z_loss(undivided_z) : 0);
  }
  // What arrives at the divided z-loss, directly and through the loss.
  SAMEDICE_INLINE double z_upstream(double at_loss, double at_z_loss) const {
    return at_z_loss + (z_loss_in_loss ? at_loss : 0);
  }
};

}  // namespace samedice::math
