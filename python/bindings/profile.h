// Profiles cross from Python by name, and shards as two lists, since torch.compile can trace those.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "array.h"
#include "samedice/profile.h"

namespace samedice::python {

using OptionalInts = std::optional<std::vector<std::int64_t>>;

Profile to_profile(std::string_view name);
std::optional<Shard> to_shard(const OptionalInts& global_shape, const OptionalInts& origin);

}  // namespace samedice::python
