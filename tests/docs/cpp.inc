const std::int64_t rows = 2, columns = 3;
float pointer[6] = {};
const void* bytes = pointer;
