#include "samedice/profile.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <optional>

#include "ops/check.h"

namespace samedice {
namespace {

struct Gpu {
  std::string_view name;
  int sm_count;
  int threads_per_sm;
  int capability;
};

// Where two rows have the same numbers, the first gives the profile its name.
constexpr std::array<Gpu, 20> gpus{{
    {"p100", 56, 2048, 60},
    {"v100", 80, 2048, 70},
    {"t4", 40, 1024, 75},
    {"a10", 72, 1536, 86},
    {"a10g", 80, 1536, 86},
    {"a100", 108, 2048, 80},
    {"l4", 58, 1536, 89},
    {"l40", 142, 1536, 89},
    {"l40s", 142, 1536, 89},
    {"h100", 132, 2048, 90},
    {"h100-sxm", 132, 2048, 90},
    {"h100-pcie", 114, 2048, 90},
    {"h200", 132, 2048, 90},
    {"h20", 78, 2048, 90},
    {"b200", 148, 2048, 100},
    {"rtx-3090", 82, 1536, 86},
    {"rtx-4080-super", 80, 1536, 89},
    {"rtx-4090", 128, 1536, 89},
    {"rtx-5090", 170, 1536, 120},
    {"rtx-a6000", 84, 1536, 86},
}};

// Lower-case words of letters and digits.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  for (const unsigned char c : name) {
    if (c == ' ' || c == '-' || c == '_') {
      words.emplace_back();
    } else {
      words.back() += static_cast<char>(std::tolower(c));
    }
  }
  std::erase(words, "");
  return words;
}

std::string joined(const std::vector<std::string>& words) {
  std::string result;
  for (const std::string& word : words) result += word;
  return result;
}

// Words in a device's full name that leave its multiprocessor count alone. Others ("Ti", "NVL",
// "Laptop", "MIG") name another device, which must not pass for a known one.
bool is_decoration(const std::string& word) {
  const bool memory_size = word.size() > 2 && word.ends_with("gb") &&
                           word.find_first_not_of("0123456789") == word.size() - 2;
  return memory_size || word == "nvidia" || word == "tesla" || word == "geforce" ||
         word.starts_with("hbm") || word.starts_with("sxm");
}

const Gpu* find_gpu(std::vector<std::string> words) {
  std::erase_if(words, is_decoration);
  const std::string full = joined(words);
  // Only the H100 has fewer multiprocessors on its PCIe card.
  const bool pcie = std::erase(words, "pcie") > 0;
  const std::string wanted = pcie && joined(words) == "h100" ? full : joined(words);
  for (const Gpu& gpu : gpus) {
    if (joined(words_of(gpu.name)) == wanted) return &gpu;
  }
  return nullptr;
}

// Two numbers with `separator` between them; `rest` is left with what follows.
std::optional<std::array<int, 2>> two_numbers(std::string_view& rest, char separator) {
  std::array<int, 2> numbers{};
  const char* end = rest.data() + rest.size();
  const auto first = std::from_chars(rest.data(), end, numbers[0]);
  if (first.ec != std::errc{} || first.ptr == end || *first.ptr != separator) return {};
  const auto second = std::from_chars(first.ptr + 1, end, numbers[1]);
  if (second.ec != std::errc{}) return {};
  rest.remove_prefix(second.ptr - rest.data());
  return numbers;
}

Profile::Era era_of(std::string_view version) {
  std::string_view rest = version;
  const auto numbers = two_numbers(rest, '.');
  ops::Check("profile").require(numbers && (*numbers)[0] >= 1 && (*numbers)[1] >= 0,
                                "torch_version is '", version,
                                "'; it must be 1.0 or later, written like '2.6' or '2.6.0+cu124'");
  if (*numbers >= std::array{2, 16}) return Profile::Era::torch_2_16;
  if (*numbers >= std::array{2, 7}) return Profile::Era::torch_2_7;
  return *numbers >= std::array{1, 5} ? Profile::Era::torch_1_5 : Profile::Era::torch_1_0;
}

}  // namespace

Profile Profile::cuda(std::int64_t sm_count, std::int64_t threads_per_sm,
                      std::string_view torch_version) {
  const ops::Check check("profile");
  check.require(sm_count >= 1 && sm_count <= 4096, "sm_count is ", sm_count,
                "; it must be in [1, 4096]");
  check.require(threads_per_sm >= 256 && threads_per_sm <= 8192, "threads_per_sm is ",
                threads_per_sm, "; it must be in [256, 8192]");
  Profile profile;
  profile.family_ = Family::cuda;
  profile.sm_count_ = static_cast<int>(sm_count);
  profile.threads_per_sm_ = static_cast<int>(threads_per_sm);
  profile.era_ = era_of(torch_version);
  return profile;
}

Profile Profile::named(std::string_view name) {
  if (name == "portable") return {};
  const std::size_t at = name.find('@');
  const std::vector<std::string> words = words_of(name.substr(0, at));
  const std::string plain = joined(words);
  Profile profile;
  if (at == std::string_view::npos) {
    if (plain == "portable") return profile;
    if (plain == "portable7") {
      profile.rounds_ = 7;
      return profile;
    }
    if (plain == "ascend950") {
      profile = cuda(78, 2048);
      profile.family_ = Family::ascend;
      return profile;
    }
  }
  const std::string_view version = at == std::string_view::npos ? "2.11" : name.substr(at + 1);
  if (const Gpu* gpu = find_gpu(words)) return cuda(gpu->sm_count, gpu->threads_per_sm, version);
  if (words.size() == 2 && words[0] == "cuda") {
    std::string_view rest = words[1];
    const auto numbers = two_numbers(rest, 'x');
    if (numbers && rest.empty()) return cuda((*numbers)[0], (*numbers)[1], version);
  }
  std::string known;
  for (const std::string& each : names()) known += each + ", ";
  ops::Check("profile").fail(Error::Kind::value, "unknown profile '", name, "'; known: ", known,
                             "or any GPU as cuda-<multiprocessors>x<threads on each>. A GPU may be "
                             "followed by a PyTorch version, as in a100@2.6");
}

std::vector<std::string> Profile::names() {
  std::vector<std::string> result{"portable", "portable-7", "ascend-950"};
  for (const Gpu& gpu : gpus) result.emplace_back(gpu.name);
  return result;
}

int Profile::capability_of(std::string_view name) {
  const auto gpu_of = [](std::string_view each) {
    return find_gpu(words_of(each.substr(0, each.find('@'))));
  };
  const Gpu* gpu = gpu_of(name);
  if (gpu == nullptr) gpu = gpu_of(named(name).name());
  return gpu == nullptr ? 0 : gpu->capability;
}

std::string Profile::name() const {
  if (family_ == Family::portable) return rounds_ == 7 ? "portable-7" : "portable";
  if (family_ == Family::ascend) return "ascend-950";
  const auto* gpu = std::find_if(gpus.begin(), gpus.end(), [this](const Gpu& each) {
    return each.sm_count == sm_count_ && each.threads_per_sm == threads_per_sm_;
  });
  std::string device = gpu != gpus.end() ? std::string(gpu->name)
                                         : "cuda-" + std::to_string(sm_count_) + "x" +
                                               std::to_string(threads_per_sm_);
  constexpr const char* versions[] = {"@1.4", "@2.6", "", "@2.16"};
  return device + versions[static_cast<int>(era_)];
}

}  // namespace samedice
