const std::int64_t rows = 4, classes = 10;
void* const stream = nullptr;
std::byte* const workspace = nullptr;
const samedice::View hidden, logits, target, loss;
const std::span<std::uint8_t> mask;
