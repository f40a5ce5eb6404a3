// The part of GoogleTest's interface that the conformance cases use, for a GPU machine that has no
// GoogleTest and no network.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

namespace testing {

class Message {
 public:
  template <class T>
  Message& operator<<(const T& value) {
    std::ostringstream stream;
    stream.precision(17);
    if constexpr (requires { stream << value; }) {
      stream << value;
    } else {
      stream << "(a value)";
    }
    text += stream.str();
    return *this;
  }
  std::string text;
};

inline std::ostream& operator<<(std::ostream& stream, const Message& message) {
  return stream << message.text;
}

class AssertionResult {
 public:
  template <class T>
  explicit AssertionResult(const T& holds) : holds_(static_cast<bool>(holds)) {}
  operator bool() const { return holds_; }
  template <class T>
  AssertionResult& operator<<(const T& value) {
    message_ << value;
    return *this;
  }
  const char* message() const { return message_.text.c_str(); }

 private:
  bool holds_;
  Message message_;
};

inline AssertionResult AssertionSuccess() { return AssertionResult(true); }
inline AssertionResult AssertionFailure() { return AssertionResult(false); }

class Test {
 public:
  virtual ~Test() = default;
  static bool HasFailure();
  void Run() {
    SetUp();
    if (!HasFailure()) TestBody();
    TearDown();
  }

 protected:
  virtual void SetUp() {}
  virtual void TearDown() {}
  virtual void TestBody() = 0;
};

template <class T>
class TestWithParam : public Test {
 public:
  static const T& GetParam() { return *current; }
  static inline const T* current = nullptr;
};

template <class T>
struct TestParamInfo {
  T param;
};

template <class T>
std::vector<T> ValuesIn(std::vector<T> values) {
  return values;
}

namespace bare {

using Body = std::function<void()>;
bool add_test(const std::string& suite, const std::string& name, const Body& body);
// Each test of the suite then runs once for each instance, after its `choose`.
bool add_instance(const std::string& suite, const std::string& name, const Body& choose);

template <class T, class Name>
bool add_instances(const char* suite, const std::vector<T>& values, Name name) {
  for (const T& value : values) {
    add_instance(suite, name(TestParamInfo<T>{value}),
                 [value] { TestWithParam<T>::current = &value; });
  }
  return true;
}

struct Failure {
  const char* file;
  int line;
  const char* condition;
  const char* detail;

  // Assignment binds last, so the caller's `<<` still adds to the message.
  void operator=(const Message& message) const;  // NOLINT(misc-unconventional-assign-operator)
};

struct Trace {
  explicit Trace(const Message& message);
  ~Trace();
};

template <class A, class B, class Compare>
AssertionResult compare(const A& a, const B& b, Compare holds) {
  return holds(a, b) ? AssertionSuccess() : AssertionFailure() << a << " against " << b;
}

}  // namespace bare
}  // namespace testing

#define BARE_TEST(suite, name, Base)                                            \
  struct suite##_##name : Base {                                                \
    void TestBody() override;                                                   \
  };                                                                            \
  const bool suite##_##name##_added =                                           \
      ::testing::bare::add_test(#suite, #name, [] { suite##_##name().Run(); }); \
  void suite##_##name::TestBody()
#define TEST(suite, name) BARE_TEST(suite, name, ::testing::Test)
#define TEST_F(suite, name) BARE_TEST(suite, name, suite)
#define TEST_P(suite, name) BARE_TEST(suite, name, suite)
#define INSTANTIATE_TEST_SUITE_P(prefix, suite, values, ...) \
  const bool prefix##_##suite##_added = ::testing::bare::add_instances(#suite, values, __VA_ARGS__)

#define BARE_JOIN(a, b) a##b
#define BARE_TRACE(line, message) \
  const ::testing::bare::Trace BARE_JOIN(trace_, line)(::testing::Message() << (message))
#define SCOPED_TRACE(message) BARE_TRACE(__LINE__, message)

// The switch keeps a caller's `else` from binding to this `if`.
#define BARE_CHECK(then, text, ...)                                                                \
  switch (0)                                                                                       \
  default:                                                                                         \
    if (const ::testing::AssertionResult bare_outcome = ::testing::AssertionResult(__VA_ARGS__)) { \
    } else                                                                                         \
      then ::testing::bare::Failure{__FILE__, __LINE__, text, bare_outcome.message()} =            \
          ::testing::Message()
#define BARE_COMPARE(then, Compare, a, b) \
  BARE_CHECK(then, #Compare "(" #a ", " #b ")", ::testing::bare::compare(a, b, std::Compare<>()))
#define BARE_NEAR(then, a, b, most) \
  BARE_COMPARE(then, less_equal, std::abs(static_cast<double>(a) - (b)), most)

#define ADD_FAILURE_AT(file, line) \
  ::testing::bare::Failure{file, line, "a failure", ""} = ::testing::Message()
#define EXPECT_TRUE(...) BARE_CHECK(, #__VA_ARGS__, __VA_ARGS__)
#define ASSERT_TRUE(...) BARE_CHECK(return, #__VA_ARGS__, __VA_ARGS__)
#define EXPECT_FALSE(...) EXPECT_TRUE(!(__VA_ARGS__))
#define ASSERT_FALSE(...) ASSERT_TRUE(!(__VA_ARGS__))
#define EXPECT_NEAR(a, b, most) BARE_NEAR(, a, b, most)
#define ASSERT_NEAR(a, b, most) BARE_NEAR(return, a, b, most)
#define EXPECT_EQ(a, b) BARE_COMPARE(, equal_to, a, b)
#define ASSERT_EQ(a, b) BARE_COMPARE(return, equal_to, a, b)
#define EXPECT_NE(a, b) BARE_COMPARE(, not_equal_to, a, b)
#define ASSERT_NE(a, b) BARE_COMPARE(return, not_equal_to, a, b)
#define EXPECT_LE(a, b) BARE_COMPARE(, less_equal, a, b)
#define ASSERT_LE(a, b) BARE_COMPARE(return, less_equal, a, b)
#define EXPECT_LT(a, b) BARE_COMPARE(, less, a, b)
#define ASSERT_LT(a, b) BARE_COMPARE(return, less, a, b)
#define EXPECT_GE(a, b) BARE_COMPARE(, greater_equal, a, b)
#define ASSERT_GE(a, b) BARE_COMPARE(return, greater_equal, a, b)
#define EXPECT_GT(a, b) BARE_COMPARE(, greater, a, b)
#define ASSERT_GT(a, b) BARE_COMPARE(return, greater, a, b)
