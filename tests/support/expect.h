// Assertions, and the fixture that repeats a test on every instruction set.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "samedice/error.h"
#include "samedice/info.h"

namespace samedice::test {

class OnEachIsa : public testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    set_isa(GetParam());
    set_threads(2);
  }
};

// Follow with TEST_P(Suite, ...).
#define SAMEDICE_ISA_SUITE(Suite)                                                       \
  typedef ::samedice::test::OnEachIsa Suite;                                            \
  INSTANTIATE_TEST_SUITE_P(Isa, Suite, testing::ValuesIn(::samedice::available_isas()), \
                           [](const auto& isa) { return std::string(name_of(isa.param)); })

// Equal, with the sign of zero; any NaN equals any other.
testing::AssertionResult identical(const std::vector<double>& got, const std::vector<double>& want);

// Within relative * |want| + absolute. Infinities and NaNs must match.
testing::AssertionResult close(const std::vector<double>& got, const std::vector<double>& want,
                               double relative, double absolute);

// Throws Error of this kind, with all of these in its message.
testing::AssertionResult refuses(const std::function<void()>& call, Error::Kind kind,
                                 std::initializer_list<const char*> mentions);

}  // namespace samedice::test
