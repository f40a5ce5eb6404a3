#include "harness.h"

#include <benchmark/benchmark.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <memory>
#include <vector>

#include "samedice/info.h"

namespace samedice::bench {
namespace {

struct Row {
  enum class Kind { time_ratio, speed_ratio, nanoseconds } kind;
  std::string name, baseline;
};

std::vector<Row>& rows() {
  static std::vector<Row> all;
  return all;
}

// Keeps each case's best repetition: noise on a shared machine only ever adds time.
class BestTimes : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      const double time = run.GetAdjustedRealTime() / run.counters.at("elements");
      double& best = nanoseconds.try_emplace(run.run_name.function_name, time).first->second;
      best = std::min(best, time);
    }
    std::fputc('.', stderr);
  }

  std::map<std::string, double> nanoseconds;
};

std::string cpu_name() {
  std::ifstream file("/proc/cpuinfo");
  std::string name = "an unnamed CPU";
  std::string family;
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::string value = line.substr(std::min(line.find(':') + 2, line.size()));
    if (line.starts_with("model name")) name = value;
    if (line.starts_with("cpu family")) family = " (family " + value + ")";
  }
  return name + family;
}

void print_table(const std::map<std::string, double>& times) {
  std::printf("\n%s, %s; best of the repetitions, in ns for each element or call\n\n",
              cpu_name().c_str(), name_of(info().isa).data());
  std::printf("| Case | ns | Baseline | ns | Ratio |\n---|---|---|---|---|\n");
  for (const Row& row : rows()) {
    const bool absolute = row.kind == Row::Kind::nanoseconds;
    if (!times.contains(row.name) || (!absolute && !times.contains(row.baseline))) continue;
    const bool speed = row.kind == Row::Kind::speed_ratio;
    double measure = times.at(row.name);
    std::printf("| %s | %.3f |", row.name.c_str(), measure);
    if (absolute) {
      std::printf(" | | |");
    } else {
      const double baseline = times.at(row.baseline);
      measure = speed ? baseline / measure : measure / baseline;
      std::printf(" %s | %.3f | %.2f x the %s |", row.baseline.c_str(), baseline, measure,
                  speed ? "speed" : "time");
    }
    std::printf("\n");
  }
}

}  // namespace

void add(const std::string& name, std::int64_t elements, const std::function<Work()>& prepare,
         int threads) {
  const auto work = std::make_shared<Work>();
  benchmark::RegisterBenchmark(name.c_str(), [=](benchmark::State& state) {
    set_threads(threads);
    if (!*work) *work = prepare();
    for ([[maybe_unused]] auto iteration : state) {
      (*work)();
      benchmark::ClobberMemory();
    }
    state.counters["elements"] = static_cast<double>(elements);
  })->UseRealTime();
}

void show_time(const std::string& name, const std::string& baseline) {
  rows().push_back({Row::Kind::time_ratio, name, baseline});
}

void show_speed(const std::string& name, const std::string& baseline) {
  rows().push_back({Row::Kind::speed_ratio, name, baseline});
}

void show_nanoseconds(const std::string& name) {
  rows().push_back({Row::Kind::nanoseconds, name, ""});
}

void require(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "\nwrong result: %s\n", what.c_str());
  std::exit(1);
}

}  // namespace samedice::bench

int main(int argc, char** argv) {
  // Defaults first, so that the command line overrides them. Interleaving spreads a slow spell of
  // the machine over all cases.
  std::string defaults[] = {"--benchmark_min_time=0.04", "--benchmark_repetitions=9",
                            "--benchmark_enable_random_interleaving=true"};
  std::vector<char*> arguments{argv[0]};
  for (std::string& flag : defaults) arguments.push_back(flag.data());
  arguments.insert(arguments.end(), argv + 1, argv + argc);
  int count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return 2;
  samedice::bench::BestTimes times;
  benchmark::RunSpecifiedBenchmarks(&times);
  samedice::bench::print_table(times.nanoseconds);
  return 0;
}
