#include "cpu/randperm.h"

#include <algorithm>
#include <cmath>

#include "cuda/back_end.h"
#include "ops/check.h"
#include "ops/positions.h"
#include "ops/random_call.h"

namespace samedice {
namespace {

plan::Distribution key_distribution(std::int64_t n, const Profile& profile) {
  plan::Distribution d;
  d.kind = plan::Distribution::Kind::key;
  d.dtype = DType::i64;
  d.portable = profile.family() == Profile::Family::portable;
  d.words = 2;
  if (d.portable) {
    d.uses[0] = math::Use::key_upper;
    d.uses[1] = math::Use::key_lower;
    return d;
  }
  // PyTorch takes enough bits that nine calls in ten have no equal keys.
  const auto count = static_cast<double>(n);
  const double needed = std::log2(count - (6 * count * count + 1) / (12 * std::log(0.9)));
  d.key_bits = std::clamp(static_cast<int>(std::ceil(needed)), 1, 64);
  if (d.key_bits <= 32 && profile.era() < Profile::Era::torch_2_7) d.words = 1;
  return d;
}

}  // namespace

std::int64_t randperm_workspace_bytes(std::int64_t n) {
  ops::Check("randperm")
      .require(n >= 0 && n < std::int64_t{1} << 56, "n is ", n, "; it must be in [0, 2^56)");
  return 16 * n;
}

std::uint64_t randperm(const View& out, const RandomOptions& options) {
  const ops::Check check("randperm", options.check_only, options.cuda);
  check.output("out", out);
  check.dtype("out", out.dtype, {DType::i64});
  check.require(out.rank() == 1, "out has shape ", out.shape, "; it must have one dimension");
  check.require(!options.shard,
                "shard is given; a permutation is drawn whole, so it must be absent");
  ops::check_offset(check, options.profile, options.offset);
  check.require(options.profile.era() != Profile::Era::torch_1_0, "profile is ",
                options.profile.name(), "; only the permutations of PyTorch 1.9 onwards are known");
  const std::int64_t n = out.shape[0];
  const std::int64_t bytes = randperm_workspace_bytes(n);
  if (options.cuda && !options.check_only) {
    check.disjoint("cuda.workspace",
                   check.workspace(*options.cuda, bytes, "randperm_workspace_bytes"), "out", out);
  }

  auto [keys, increment] = ops::plan_random(key_distribution(n, options.profile),
                                            {nullptr, Layout(DType::i64, {n})}, {}, options);
  plan::Randperm plan{out, keys, std::nullopt};
  if (!keys.distribution.portable) {
    plan.ties_offset = options.offset + increment;
    increment += 4 * math::ceil_div<std::uint64_t>(n, 4);
  }
  if (!options.check_only && n > 0) {
    options.cuda ? cuda::randperm(plan, *options.cuda) : cpu::randperm(plan);
  }
  return increment;
}

}  // namespace samedice
