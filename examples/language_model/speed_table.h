#pragma once

namespace example {

// Times the three operators beside a copy of the same tensor.
void print_speed_table();

}  // namespace example
