#include "call.h"

#include <cmath>
#include <cstring>

namespace samedice::fuzz {
namespace {

// The harness's own loops are most of a run's time when they are instrumented.
#ifdef __clang__
#define UNTRACED __attribute__((no_sanitize("coverage", "address", "undefined")))
#else
#define UNTRACED
#endif

UNTRACED void visit(const View& view, const std::function<void(void*)>& each) {
  const std::int64_t count = view.size();
  const std::int64_t* const sizes = view.shape.begin();
  const std::int64_t* const strides = view.strides.begin();
  const int rank = view.rank();
  const std::int64_t bytes = size_of(view.dtype);
  for (std::int64_t element = 0; element < count; ++element) {
    std::int64_t offset = 0;
    std::int64_t rest = element;
    for (int axis = rank - 1; axis >= 0; rest /= sizes[axis--]) {
      offset += rest % sizes[axis] * strides[axis];
    }
    each(static_cast<char*>(view.data) + offset * bytes);
  }
}

template <class T>
T& as(void* address) {
  return *static_cast<T*>(address);
}

UNTRACED void store(DType dtype, void* to, double value) {
  const auto narrow = static_cast<float>(value);
  if (dtype == DType::f32) as<float>(to) = narrow;
  if (dtype == DType::f64) as<double>(to) = value;
  if (dtype == DType::f16) as<Float16>(to) = Float16::from(narrow);
  if (dtype == DType::bf16) as<BFloat16>(to) = BFloat16::from(narrow);
  if (is_floating(dtype)) return;
  const std::int64_t whole = std::llround(value);
  std::memcpy(to, &whole, size_of(dtype));
}

UNTRACED double load(DType dtype, void* from) {
  if (dtype == DType::f32) return as<float>(from);
  if (dtype == DType::f64) return as<double>(from);
  if (dtype == DType::f16) return static_cast<float>(as<Float16>(from));
  if (dtype == DType::bf16) return static_cast<float>(as<BFloat16>(from));
  std::int64_t whole = 0;
  std::memcpy(&whole, from, size_of(dtype));
  return static_cast<double>(whole);
}

}  // namespace

Dims Call::shape(int lowest_rank) {
  const int rank = lowest_rank + choose.below(choose.sometimes() ? max_rank + 1 - lowest_rank : 4);
  return Dims(choose.sizes(rank, choose.rarely() ? 20'000 : 600));
}

DType Call::floating() { return static_cast<DType>(choose.below(4)); }

void* Call::raw(std::int64_t bytes, bool is_output) {
  void* data = blocks_.emplace_back(bytes, 0xa5).data();
  if (is_output) outputs_.emplace_back(data, Layout(DType::u8, {bytes}));
  return data;
}

View Call::make(DType dtype, const Dims& wanted, const Range& range, bool is_output) {
  if (choose.rarely()) dtype = static_cast<DType>(choose.below(8));
  const Dims sizes = choose.rarely() ? shape(0) : wanted;
  Dims strides(choose.strides(sizes, !is_output));
  const bool broadcast = std::ranges::count(strides, 0) > 0;
  const int lead = choose.sometimes() ? choose.below(16) : 0;
  if (packed_ && !broadcast) strides = row_major_strides(sizes);

  const Reach reach(sizes, strides);
  auto* block = static_cast<char*>(raw((lead + reach.count) * size_of(dtype), false));
  View view(block + (lead - reach.lowest) * size_of(dtype), Layout(dtype, sizes, strides));
  auto state = static_cast<std::uint32_t>(choose.bytes(1));
  const double special = is_floating(dtype) ? choose.real({0}) : 0;
  visit(view, [&](void* element) {
    state = state * 1664525 + 1013904223;
    const double value = range.low + (range.high - range.low) * state * 0x1p-32;
    store(dtype, element, special != 0 && state >> 29 == 0 ? special : value);
  });
  if (choose.rarely()) damage(view);
  return view;
}

void Call::damage(View& view) {
  comparable = false;
  const int axis = choose.below(std::max(view.rank(), 1));
  switch (choose.below(7)) {
    case 0:
      view.data = nullptr;
      break;
    case 1:
      if (size_of(view.dtype) > 1) view.data = static_cast<char*>(view.data) + 1;
      break;
    case 2:
      view.dtype = static_cast<DType>(8 + choose.below(248));
      break;
    case 3:
      view.strides = view.strides.without(axis);
      break;
    case 4: {  // over an earlier tensor, or over itself
      auto& block = *std::next(blocks_.begin(), choose.below(std::ssize(blocks_)));
      for (int k = 0; k < view.rank(); ++k) view.strides[k] = choose.below(12);
      view.data = block.data();
      const std::int64_t bytes = Reach(view.shape, view.strides).count * size_of(view.dtype);
      backed_ = backed_ && bytes <= std::ssize(block);
      break;
    }
    default:
      (choose.coin() ? view.shape : view.strides)[axis] = choose.wild();
      backed_ = false;
  }
}

View Call::input(DType dtype, const Dims& shape, const Range& range) {
  return make(dtype, shape, range, false);
}

View Call::output(DType dtype, const Dims& shape, const View* in_place) {
  const bool shared = in_place != nullptr && choose.sometimes();
  return outputs_.emplace_back(shared ? *in_place : make(dtype, shape, {1, 1}, true));
}

bool Call::accepted(const std::function<void()>& body) {
  try {
    body();
    return true;
  } catch (const Error& error) {
    require(std::strchr(error.what(), ':') != nullptr, "a message names its operator");
    return false;
  }
}

void Call::run(bool* check_only, const std::function<void()>& body) {
  const auto before = blocks_;
  std::optional<bool> trial;
  if (check_only != nullptr) {
    *check_only = true;
    trial = accepted(body);
    require(blocks_ == before, "check_only writes nothing");
    *check_only = false;
  }
  if (!backed_) return;
  if (!accepted(body)) {
    require(blocks_ == before, "a refusal writes nothing");
    return;
  }
  require(trial.value_or(true), "check_only accepts what the call accepts");

  results.emplace();
  for (const View& view : outputs_) {
    if (view.data == nullptr) continue;
    visit(view, [&](void* element) { results->push_back(load(view.dtype, element)); });
  }
  // With the outputs blanked, memory is the same before and after.
  const auto blanked = [&] {
    for (const View& view : outputs_) {
      if (view.data == nullptr) continue;
      visit(view, [&](void* element) { std::memset(element, 0, size_of(view.dtype)); });
    }
    return blocks_;
  };
  const auto after = blanked();
  auto old = before.begin();
  for (auto& block : blocks_) std::ranges::copy(*old++, block.begin());
  require(blanked() == after, "a call writes to its outputs alone");
}

}  // namespace samedice::fuzz
