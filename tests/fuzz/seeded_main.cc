// Runs a fuzz target without libFuzzer, on the same random inputs every time.
#include <cstdlib>
#include <random>

#include "choices.h"

int main(int count, char** arguments) {
  samedice::fuzz::require(count == 2, "the one argument is the number of inputs");
  std::mt19937 generator(0);
  std::vector<std::uint8_t> input(1024);
  for (long runs = std::atol(arguments[1]); runs > 0; --runs) {
    for (std::uint8_t& byte : input) byte = static_cast<std::uint8_t>(generator());
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
}
