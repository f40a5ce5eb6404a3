// The cases in this folder are linked once with each back end: the CPU, the simulated GPU and a
// real one. They call an operator through its namesake in `on::`, with tensors in host memory.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "samedice/cuda.h"
#include "samedice/view.h"

namespace samedice::test {

// Instruction sets, or orders of warps.
std::vector<std::string> variants();
void select_variant(const std::string& name);
bool on_gpu();

class OnEachVariant : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { select_variant(GetParam()); }
};

// Follow with TEST_P(Suite, ...).
#define SAMEDICE_CONFORMANCE_SUITE(Suite)                                              \
  typedef ::samedice::test::OnEachVariant Suite;                                       \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(::samedice::test::variants()), \
                           [](const auto& variant) { return variant.param; })

// The arguments of one call. For a GPU, run() moves them to its memory, with their alignment and
// overlaps, changes their addresses in place, and afterwards brings the results back.
class Staging {
 public:
  template <class... Arguments>
  explicit Staging(Arguments&... arguments) {
    (add(arguments), ...);
  }

  template <class Void>
  void add(BasicView<Void>& view) {
    add_view(view, [&view](void* moved) { view.data = moved; });
  }
  template <class T>
  void add(std::span<T>& span) {
    regions_.push_back(
        {span.data(), 0, static_cast<std::int64_t>(span.size_bytes()), [&span](void* moved) {
           span = {static_cast<T*>(moved), span.size()};
         }});
  }
  template <class T>
  void add(T*& one) {
    regions_.push_back({one, 0, sizeof(T), [&one](void* moved) { one = static_cast<T*>(moved); }});
  }
  template <class T>
  void add(std::optional<T>& present) {
    if (present) add(*present);
  }

  // Sets `cuda` for a GPU, with a workspace of this size. What it already points to is moved too.
  void run(std::optional<Cuda>& cuda, const std::function<void()>& call,
           std::int64_t workspace_bytes = 0);

 private:
  struct Region {
    const void* data;
    std::int64_t first, end;  // in bytes from `data`
    std::function<void(void*)> move_to;
  };

  void add_view(const ConstView& view, const std::function<void(void*)>& move_to) {
    Region region{view.data, 0, view.size() > 0 ? size_of(view.dtype) : 0, move_to};
    for (int axis = 0; axis < view.rank() && view.size() > 0; ++axis) {
      const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
      (reach < 0 ? region.first : region.end) += reach;
    }
    regions_.push_back(region);
  }

  std::vector<Region> regions_;
};

}  // namespace samedice::test
