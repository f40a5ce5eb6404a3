// The inner loop of `samedice identify`, which would spend most of its time in Python's calls.
#include <bit>
#include <cstring>

#include "array.h"
#include "samedice/dropout.h"
#include "samedice/softmax_dropout.h"

namespace samedice::python {
namespace {

std::uint64_t word_at(const std::uint8_t* bytes, std::size_t at) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes + at, sizeof word);
  return word;
}

// For each offset, in how many of the `known` bits its mask differs from `seen`. `offsets` and
// `counts` are the bytes of 64-bit arrays.
template <class Options, auto draw>
void count_differences(const Layout& input, Options options, nb::handle seen, nb::handle known,
                       nb::handle offsets, nb::handle counts) {
  const auto seen_bits = input_bytes("seen", seen);
  const auto known_bits = input_bytes("known", known);
  const auto from = input_bytes("offsets", offsets);
  const auto to = output_bytes("counts", counts);
  std::vector<std::uint8_t> mask(dropout_mask_bytes(input.shape));
  if (seen_bits.size() != mask.size() || known_bits.size() != mask.size() ||
      from.size() != to.size() || from.size() % 8 != 0) {
    throw Error(Error::Kind::value, "count_differences: the arrays' sizes do not agree");
  }
  const nb::gil_scoped_release released;
  for (std::size_t i = 0; i < from.size(); i += 8) {
    options.offset = word_at(from.data(), i);
    draw(input, mask, options);
    std::int64_t count = 0;
    for (std::size_t at = 0; at < mask.size(); at += 8) {
      count += std::popcount((word_at(mask.data(), at) ^ word_at(seen_bits.data(), at)) &
                             word_at(known_bits.data(), at));
    }
    std::memcpy(to.data() + i, &count, sizeof count);
  }
}

}  // namespace

void bind_identify(nb::module_& module) {
  module.def("count_differences", count_differences<DropoutOptions, dropout_mask>);
  module.def("count_differences", count_differences<SoftmaxDropoutOptions, softmax_dropout_mask>);
}

}  // namespace samedice::python
