#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "kernel_operator.h"

// A pipe with one plain buffer.
template <class T>
struct Scratch {
  explicit Scratch(std::int64_t elements) {
    pipe.InitBuffer(buffer, elements * sizeof(T));
    local = buffer.Get<T>();
  }

  std::vector<T> values(std::int64_t count) const {
    std::vector<T> all(count);
    for (std::int64_t i = 0; i < count; ++i) all[i] = local.GetValue(i);
    return all;
  }

  AscendC::TPipe pipe;
  AscendC::TBuf<> buffer;
  AscendC::LocalTensor<T> local;
};

template <class T>
AscendC::GlobalTensor<T> global_of(std::vector<T>& memory) {
  AscendC::GlobalTensor<T> global;
  global.SetGlobalBuffer(memory.data(), memory.size());
  return global;
}

// Fails a test that leaves a fault behind.
class Kernel : public testing::Test {
  void TearDown() override { EXPECT_EQ(samedice::ascendc::take_fault().fault, ""); }
};

// Whether the calls so far have faulted, with these words in the cause.
inline testing::AssertionResult faulted(const std::string& words) {
  const std::string fault = samedice::ascendc::take_fault().fault;
  if (fault.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the fault is \"" << fault << '"';
}
