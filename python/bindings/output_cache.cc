// Memory for large outputs. malloc gives such blocks back to the system, which clears every page
// again on the next first write: even in huge pages that takes longer than the kernels do. So the
// last few freed blocks are kept, but only of the size asked for last, which bounds what lies idle.
#include <nanobind/ndarray.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <mutex>

#include "array.h"

namespace samedice::python {
namespace {

using namespace nb::literals;

struct Free {
  void operator()(void* address) const { std::free(address); }
};
using Block = std::unique_ptr<void, Free>;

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

class OutputCache {
 public:
  // Never destroyed, since a tensor can outlive this module's statics.
  static OutputCache& instance() {
    static OutputCache* const cache = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      auto* made = new OutputCache;
      pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
      return made;
    }();
    return *cache;
  }

  Block take(std::size_t bytes) {
    {
      const std::lock_guard lock(mutex_);
      if (bytes != bytes_) idle_.clear();
      bytes_ = bytes;
      if (!idle_.empty()) {
        Block block = std::move(idle_.back());
        idle_.pop_back();
        return block;
      }
    }
    void* address = nullptr;
    if (posix_memalign(&address, 64, bytes) != 0) throw std::bad_alloc();
    advise_huge_pages(address, bytes);
    return Block(address);
  }

  void give_back(Block block, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (bytes == bytes_ && idle_.size() < most_blocks && (idle_.size() + 1) * bytes <= limit_) {
      idle_.push_back(std::move(block));
    }
  }

  void reset(std::size_t limit) {
    const std::lock_guard lock(mutex_);
    idle_.clear();
    limit_ = limit;
  }

 private:
  static constexpr std::size_t most_blocks = 2;  // a result and a gradient

  OutputCache() { idle_.reserve(most_blocks); }

  std::mutex mutex_;
  std::vector<Block> idle_;
  std::size_t bytes_ = 0;  // of each idle block
  std::size_t limit_ = 0;  // on all of them together
};

// DLPack's DLManagedTensor, followed by what it points to. Its deleter needs no GIL.
struct Output {
  nb::dlpack::dltensor tensor;
  void* manager = nullptr;
  void (*deleter)(Output*) = [](Output* self) {
    OutputCache::instance().give_back(Block(self->tensor.data), self->bytes);
    delete self;
  };
  Dims shape;
  Dims strides;
  std::size_t bytes = 0;
};

void delete_if_unused(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, "dltensor")) return;
  auto* output = static_cast<Output*>(PyCapsule_GetPointer(capsule, "dltensor"));
  output->deleter(output);
}

// `layout` is dense and floating.
nb::object new_output(const Layout& layout) {
  using Code = nb::dlpack::dtype_code;
  auto output = std::make_unique<Output>();
  output->shape = layout.shape;
  output->strides = layout.strides;
  output->bytes = static_cast<std::size_t>(layout.size() * size_of(layout.dtype));
  Block block = OutputCache::instance().take(output->bytes);

  nb::dlpack::dltensor& tensor = output->tensor;
  tensor.device.device_type = nb::device::cpu::value;
  tensor.ndim = layout.rank();
  tensor.dtype.code =
      static_cast<std::uint8_t>(layout.dtype == DType::bf16 ? Code::Bfloat : Code::Float);
  tensor.dtype.bits = static_cast<std::uint8_t>(8 * size_of(layout.dtype));
  tensor.dtype.lanes = 1;
  tensor.shape = &output->shape[0];
  tensor.strides = &output->strides[0];

  nb::object capsule = nb::steal(PyCapsule_New(output.get(), "dltensor", delete_if_unused));
  if (!capsule.is_valid()) throw nb::python_error();
  output.release()->tensor.data = block.release();
  return capsule;
}

}  // namespace

void bind_output_cache(nb::module_& module) {
  module.def("new_output", new_output, "layout"_a);
  module.def(
      "reset_output_cache", [](std::size_t limit) { OutputCache::instance().reset(limit); },
      "limit"_a);
  module.def(
      "advise_huge_pages",
      [](nb::handle array) {
        const View view = output_view("array", array);
        advise_huge_pages(view.data, static_cast<std::size_t>(view.size() * size_of(view.dtype)));
      },
      "array"_a);
}

}  // namespace samedice::python
