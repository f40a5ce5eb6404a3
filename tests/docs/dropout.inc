float values[6][8] = {};
const samedice::View x(values[0], {2, 4}), y(values[1], {2, 4});
const samedice::View grad_x(values[2], {2, 4}), grad_y(values[3], {2, 4});
const std::uint64_t step = 0;
const samedice::ConstView bias(values[4], {4}), residual(values[5], {2, 4});
