float values[6] = {};
const std::int64_t classes[2] = {0, 2};
const samedice::View logits(values, {2, 3});
const samedice::ConstView target(classes, {2});
