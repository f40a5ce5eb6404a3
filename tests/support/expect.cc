#include "support/expect.h"

#include <cfenv>
#include <cmath>

namespace samedice::test {

// The references need subnormal numbers, which a program linked with -ffast-math flushes.
struct DefaultModes : testing::Environment {
  void SetUp() override { std::fesetenv(FE_DFL_ENV); }
};
const auto* const default_modes = testing::AddGlobalTestEnvironment(new DefaultModes);
namespace {

template <class Agree>
testing::AssertionResult compare(const std::vector<double>& got, const std::vector<double>& want,
                                 Agree agree) {
  if (got.size() != want.size()) {
    return testing::AssertionFailure() << got.size() << " values instead of " << want.size();
  }
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isnan(want[i]) ? !std::isnan(got[i]) : !agree(got[i], want[i])) {
      return testing::AssertionFailure()
             << "element " << i << " of " << got.size() << " is " << got[i] << ", not " << want[i];
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace

testing::AssertionResult identical(const std::vector<double>& got,
                                   const std::vector<double>& want) {
  return compare(got, want,
                 [](double a, double b) { return a == b && std::signbit(a) == std::signbit(b); });
}

testing::AssertionResult close(const std::vector<double>& got, const std::vector<double>& want,
                               double relative, double absolute) {
  return compare(got, want, [=](double a, double b) {
    return std::isinf(b) ? a == b : std::abs(a - b) <= relative * std::abs(b) + absolute;
  });
}

testing::AssertionResult refuses(const std::function<void()>& call, Error::Kind kind,
                                 std::initializer_list<const char*> mentions) {
  try {
    call();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.kind() != kind) return testing::AssertionFailure() << "wrong kind: " << message;
    for (const char* mention : mentions) {
      if (message.find(mention) == std::string::npos) {
        return testing::AssertionFailure() << "'" << mention << "' is not in: " << message;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace samedice::test
