// Whether views share memory. The answers are exact, so two halves of one matrix or its even and
// odd elements are apart; a layout too tangled to settle quickly counts as overlapping.
#pragma once

#include "samedice/view.h"

namespace samedice::ops {

// Empty views and views with null data overlap nothing.
bool overlap(const ConstView& a, const ConstView& b);
bool overlaps_itself(const Layout& layout);
// Every element has the same address and size in both.
bool same_elements(const ConstView& a, const ConstView& b);

}  // namespace samedice::ops
