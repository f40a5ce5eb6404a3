// Views of Python arrays. An "array" is a NumPy array or an unused DLPack capsule. Nothing is
// copied or consumed, so a view is valid for as long as its Python object lives: for an argument,
// the whole call, with or without the GIL. `name` is the argument's, for error messages.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "bindings.h"
#include "samedice/cuda.h"
#include "samedice/row_summary.h"
#include "samedice/view.h"

namespace samedice::python {

// Where a call's arrays must be: on that GPU, or else in CPU memory.
using Place = std::optional<Cuda>;

ConstView input_view(const char* name, nb::handle array, const Place& place = {});
View output_view(const char* name, nb::handle array, const Place& place = {});

// The same for an argument that may be None.
std::optional<ConstView> optional_input_view(const char* name, nb::handle array,
                                             const Place& place = {});
std::optional<View> optional_output_view(const char* name, nb::handle array,
                                         const Place& place = {});

// A contiguous uint8 array.
std::span<const std::uint8_t> input_bytes(const char* name, nb::handle array,
                                          const Place& place = {});
std::span<std::uint8_t> output_bytes(const char* name, nb::handle array, const Place& place = {});

// A contiguous float64 array of [..., 7], or None for no summaries.
std::span<RowSummary> summary_span(nb::handle array, const Place& place);

Dims to_dims(const char* name, const std::vector<std::int64_t>& values);

}  // namespace samedice::python
