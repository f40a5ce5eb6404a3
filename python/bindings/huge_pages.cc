#include <sys/mman.h>

#include <memory>

#include "array.h"

namespace samedice::python {
namespace {

using namespace nb::literals;

// For memory that has not been written yet. Small pages make the first write four times as slow.
void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t huge_page = 2 << 20;
  // It is only advice: a kernel without huge pages refuses it, and nothing else changes.
  if (std::align(huge_page, huge_page, data, bytes)) {
    madvise(data, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace

void bind_huge_pages(nb::module_& module) {
  module.def(
      "advise_huge_pages",
      [](nb::handle array) {
        const View view = output_view("array", array);
        advise_huge_pages(view.data, static_cast<std::size_t>(view.size() * size_of(view.dtype)));
      },
      "array"_a);
}

}  // namespace samedice::python
