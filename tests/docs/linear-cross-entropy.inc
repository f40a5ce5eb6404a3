float values[4][12] = {};
const std::int64_t classes[3] = {0, 1, 2};
const samedice::View hidden(values[0], {1, 3, 4}), grad_hidden(values[1], {1, 3, 4});
const samedice::View weight(values[2], {3, 4}), grad_weight(values[3], {3, 4});
const samedice::ConstView target(classes, {1, 3});
