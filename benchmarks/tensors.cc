// The harness's shared tensors, and the copies of them that the ratios refer to.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <set>

#include "harness.h"
#include "plain_copy.h"
#include "samedice/dropout.h"

namespace samedice::bench {
namespace {

constexpr std::int64_t capacity = 128 << 20;

// Huge pages, as allocators for tensors use, take page walks out of every case alike.
void* allocate() {
  void* memory = std::aligned_alloc(2 << 20, capacity);
  require(memory != nullptr, "out of memory");
  madvise(memory, capacity, MADV_HUGEPAGE);
  return std::memset(memory, 0, capacity);
}

Layout fitting(DType dtype, const Dims& shape) {
  require(element_count(shape) * size_of(dtype) <= capacity, "a tensor is larger than its buffer");
  return {dtype, shape};
}

}  // namespace

ConstView input(DType dtype, const Dims& shape) {
  static std::map<DType, void*> buffers;
  void*& memory = buffers[dtype];
  if (memory == nullptr) {
    memory = allocate();
    const std::int64_t count = capacity / std::max<std::int64_t>(size_of(dtype), 4);
    if (dtype == DType::f32) {
      for (std::int64_t i = 0; i < count; ++i) {
        const std::uint32_t hash = static_cast<std::uint32_t>(i) * 2654435761u;
        static_cast<float*>(memory)[i] = (static_cast<float>(hash >> 20) + 0.5f) / 256 - 8;
      }
    } else {
      dropout(input(DType::f32, {count}), {memory, Layout(dtype, {count})}, {.p = 0});
    }
  }
  return {memory, fitting(dtype, shape)};
}

View output(DType dtype, const Dims& shape) {
  static void* const memory = allocate();
  return {memory, fitting(dtype, shape)};
}

double value_at(const ConstView& view, std::int64_t i) {
  if (view.dtype == DType::f32) return static_cast<const float*>(view.data)[i];
  if (view.dtype == DType::f64) return static_cast<const double*>(view.data)[i];
  if (view.dtype == DType::f16)
    return static_cast<float>(static_cast<const Float16*>(view.data)[i]);
  return static_cast<float>(static_cast<const BFloat16*>(view.data)[i]);
}

std::string copy_of(DType dtype, std::int64_t elements) {
  static std::set<std::string> added;
  const std::string tensor = std::string(name_of(dtype)) + "/" + std::to_string(elements);
  if (!added.insert(tensor).second) return "copy/" + tensor;
  const auto with = [=](auto copy) {
    return [=]() -> Work {
      const void* from = input(dtype, {elements}).data;
      void* to = output(dtype, {elements}).data;
      const std::int64_t bytes = elements * size_of(dtype);
      copy(from, to, bytes);
      require(std::memcmp(from, to, bytes) == 0, "copy");
      return [=] { copy(from, to, bytes); };
    };
  };
  add("copy/" + tensor, elements, with(plain_copy));
  add("memcpy/" + tensor, elements,
      with([](const void* from, void* to, std::int64_t bytes) { std::memcpy(to, from, bytes); }));
  show_time("memcpy/" + tensor, "copy/" + tensor);
  return "copy/" + tensor;
}

}  // namespace samedice::bench
