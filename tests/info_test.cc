#include "samedice/info.h"

#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <thread>

#include "samedice/philox.h"
#include "support/expect.h"

namespace samedice::test {
namespace {

std::vector<std::uint32_t> many_words(std::uint32_t key) {
  std::vector<std::uint32_t> words(1 << 18);
  philox(View(words.data(), {1 << 18}), {.key = {key}});
  return words;
}

TEST(Gpus, AskingForOneThatIsNotThereSaysWhy) {
  EXPECT_EQ(info().cuda, SAMEDICE_EXPECT_CUDA == 1);
  const CudaDevices found = cuda_devices();
  EXPECT_EQ(found.why_none.empty(), found.count > 0);
  if (found.count > 0) return;
  EXPECT_NE(found.why_none.find(info().cuda ? "NVIDIA" : "nvcc"), std::string::npos)
      << found.why_none;
  std::uint32_t word = 7;
  EXPECT_TRUE(refuses([&] { philox(View(&word, {}), {.cuda = Cuda{}}); }, Error::Kind::device,
                      {"cuda is set", found.why_none.c_str()}));
  EXPECT_EQ(word, 7u);
}

TEST(Isas, TheEnvironmentCapsThem) {
  const char* const outer = std::getenv("SAMEDICE_ISA");
  const std::string saved = outer != nullptr ? outer : "";
  setenv("SAMEDICE_ISA", "plain", 1);
  EXPECT_EQ(available_isas(), std::vector{Isa::plain});
  EXPECT_TRUE(refuses([] { set_isa(Isa::avx2); }, Error::Kind::value, {"isa is avx2", "plain"}));
  setenv("SAMEDICE_ISA", "avx2", 1);
  EXPECT_NE(available_isas().back(), Isa::avx512);
  setenv("SAMEDICE_ISA", "sse9", 1);
  EXPECT_TRUE(refuses([] { available_isas(); }, Error::Kind::value, {"'sse9'", "avx512"}));

  // Otherwise a build that lost its kernels would pass every test on the plain path alone.
  setenv("SAMEDICE_ISA", "", 1);
#if defined(__x86_64__)
  const bool capable = __builtin_cpu_supports("avx2") != 0;
#else
  const bool capable = true;
#endif
  EXPECT_EQ(info().simd, SAMEDICE_EXPECT_SIMD == 1);
  EXPECT_EQ(available_isas().size() > 1, info().simd && capable);
  setenv("SAMEDICE_ISA", saved.c_str(), 1);
}

TEST(Version, OfTheHeadersIsTheLibrarysAndThePackages) {
  const std::string dotted = std::to_string(SAMEDICE_VERSION / 10000) + "." +
                             std::to_string(SAMEDICE_VERSION / 100 % 100) + "." +
                             std::to_string(SAMEDICE_VERSION % 100);
  EXPECT_EQ(info().version, dotted);
  EXPECT_EQ(SAMEDICE_EXPECT_VERSION, dotted);
}

// A new thread has settings and a pool of its own. Returns how many threads a large call starts.
std::ptrdiff_t threads_started(int programs, int librarys) {
  const auto running = [] {
    const std::filesystem::directory_iterator tasks("/proc/self/task");
    return std::set<std::filesystem::path>(begin(tasks), end(tasks));
  };
  std::ptrdiff_t started = -1;
  std::thread([&] {
    omp_set_num_threads(programs);
    if (librarys != 0) set_threads(librarys);
    EXPECT_EQ(info().threads, librarys != 0 ? librarys : programs);
    const auto before = running();
    many_words(1);
    const auto after = running();
    started = std::count_if(after.begin(), after.end(),
                            [&](auto& task) { return !before.contains(task); });
    EXPECT_EQ(omp_get_max_threads(), programs);
  }).join();
  return started;
}

TEST(Threads, TheLibrarysCountIsApartFromTheProgramsOwn) {
  // In rising order, since LLVM's OpenMP keeps the threads of earlier teams for later ones.
  EXPECT_EQ(threads_started(7, 1), 0);
  EXPECT_LE(threads_started(7, 2), 1);
  EXPECT_GT(threads_started(1, 12), 0);
  EXPECT_GT(threads_started(24, 0), 0);
}

TEST(Threads, AForkedChildStillComputes) {
  set_threads(2);
  EXPECT_EQ(info().threads, 2);
  const std::vector<std::uint32_t> want = many_words(1);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(many_words(1) == want && info().threads == 1 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Threads, ManyCallersAtOnce) {
  std::vector<std::vector<std::uint32_t>> results(8);
  {
    std::vector<std::jthread> callers;
    callers.reserve(8);
    for (std::uint32_t i = 0; i < 8; ++i)
      callers.emplace_back([&, i] { results[i] = many_words(i); });
  }
  for (std::uint32_t i = 0; i < 8; ++i) EXPECT_TRUE(results[i] == many_words(i));
}

}  // namespace
}  // namespace samedice::test
