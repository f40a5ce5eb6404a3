#include <fnmatch.h>
#include <gtest/gtest.h>

#include <exception>
#include <iostream>
#include <string_view>

namespace testing {
namespace {

struct Entry {
  std::string suite, name;
  bare::Body body;
};

struct Registry {
  std::vector<Entry> tests, instances;
  std::vector<std::string> traces;
  bool failed = false;
};

Registry& registry() {
  static Registry the_registry;
  return the_registry;
}

// `filter` is patterns with colons between them.
bool matches(const std::string& name, const std::string& filter) {
  std::istringstream patterns(filter);
  for (std::string pattern; std::getline(patterns, pattern, ':');) {
    if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) return true;
  }
  return false;
}

int run_all(const std::string& filter) {
  int ran = 0, failed = 0;
  for (const Entry& test : registry().tests) {
    std::vector<Entry> instances;
    std::copy_if(registry().instances.begin(), registry().instances.end(),
                 std::back_inserter(instances),
                 [&](const Entry& instance) { return instance.suite == test.suite; });
    if (instances.empty()) instances.push_back({"", "", [] {}});
    for (const Entry& instance : instances) {
      const std::string name =
          test.suite + "." + test.name + (instance.name.empty() ? "" : "/" + instance.name);
      if (!matches(name, filter)) continue;
      registry().failed = false;
      try {
        instance.body();
        test.body();
      } catch (const std::exception& error) {
        bare::Failure{name.c_str(), 0, "an exception", error.what()} = Message();
      }
      std::cout << (registry().failed ? "FAILED " : "ok     ") << name << std::endl;
      ++ran;
      failed += registry().failed ? 1 : 0;
    }
  }
  std::cout << ran << " tests ran and " << failed << " failed\n";
  return ran > 0 && failed == 0 ? 0 : 1;
}

}  // namespace

bool Test::HasFailure() { return registry().failed; }

namespace bare {

bool add_test(const std::string& suite, const std::string& name, const Body& body) {
  registry().tests.push_back({suite, name, body});
  return true;
}

bool add_instance(const std::string& suite, const std::string& name, const Body& choose) {
  registry().instances.push_back({suite, name, choose});
  return true;
}

void Failure::operator=(const Message& message) const {
  registry().failed = true;
  std::cout << file << ':' << line << ": " << condition << "\n  " << detail << ' ' << message
            << '\n';
  for (const std::string& trace : registry().traces) std::cout << "  in " << trace << '\n';
}

Trace::Trace(const Message& message) { registry().traces.push_back(message.text); }
Trace::~Trace() { registry().traces.pop_back(); }

}  // namespace bare
}  // namespace testing

int main(int count, char** arguments) {
  constexpr std::string_view flag = "--gtest_filter=";
  std::string filter = "*";
  for (int i = 1; i < count; ++i) {
    if (std::string_view(arguments[i]).starts_with(flag)) filter = arguments[i] + flag.size();
  }
  return testing::run_all(filter);
}
