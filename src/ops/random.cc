#include "samedice/random.h"

#include <algorithm>
#include <cmath>

#include "cpu/random.h"
#include "ops/check.h"
#include "ops/positions.h"
#include "ops/random_call.h"
#include "plan/dtypes.h"

namespace samedice {
namespace {

using math::Use;
using ops::Check;
using plan::Distribution;
using Kind = Distribution::Kind;

// The values of a floating type.
class Floats {
 public:
  explicit Floats(DType dtype) : dtype_(dtype) {}

  int digits() const { return pick(11, 8, 24, 53); }
  double greatest() const { return std::ldexp(2 - std::ldexp(2, -digits()), top_exponent()); }

  // As PyTorch converts: to a 16-bit type by way of f32.
  double nearest(double x) const {
    return plan::visit_floating(dtype_, [x]<class T>(T) -> double {
      return math::widen(math::narrow<T>(static_cast<plan::RealFor<T>>(x)));
    });
  }
  // The neighbours of a value of this type.
  double above(double x) const { return x + gap(std::nextafter(x, HUGE_VAL), x); }
  double below(double x) const { return x - gap(std::nextafter(x, -HUGE_VAL), x); }

 private:
  int pick(int f16, int bf16, int f32, int f64) const {
    if (dtype_ == DType::f16) return f16;
    if (dtype_ == DType::bf16) return bf16;
    return dtype_ == DType::f32 ? f32 : f64;
  }
  int top_exponent() const { return pick(15, 127, 127, 1023); }
  double gap(double a, double b) const {
    const int exponent = std::ilogb(std::min(std::abs(a), std::abs(b)));
    return std::ldexp(1, std::max(exponent, 1 - top_exponent()) + 1 - digits());
  }

  DType dtype_;
};

Distribution begin(const Check& check, Kind kind, const View& out, const RandomOptions& options) {
  check.output("out", out);
  if (kind != Kind::integer && kind != Kind::bernoulli) check.floating("out", out.dtype);
  ops::check_offset(check, options.profile, options.offset);
  if (options.shard) ops::check_shard(check, *options.shard, out.shape);
  Distribution d;
  d.kind = kind;
  d.dtype = out.dtype;
  d.portable = options.profile.family() == Profile::Family::portable;
  return d;
}

// A portable distribution's words come from these uses. A GPU's f64 takes two words.
void take_words(Distribution& d, std::initializer_list<Use> uses) {
  if (d.portable) std::copy(uses.begin(), uses.end(), d.uses);
  d.words = d.portable ? static_cast<int>(uses.size()) : d.dtype == DType::f64 ? 2 : 1;
}

std::uint64_t draw_uniform(std::string_view op, const View& out, double low, double high,
                           const RandomOptions& options) {
  const Check check(op, options.check_only, options.cuda);
  Distribution d = begin(check, Kind::uniform, out, options);
  const Floats type(out.dtype);
  const double most = type.greatest();
  check.require(low <= high, "low is ", low, " and high is ", high, "; low must be at most high");
  check.require(low >= -most && high <= most && high - low <= most, "low is ", low, " and high is ",
                high, "; both, and their difference, must be within ", out.dtype, "'s ", most);
  const double from = type.nearest(low);
  const double to = type.nearest(high);
  if (d.portable) {
    // Inside the bounds, whether a caller compares with them as given or as rounded.
    d.interval = {low, high - low, from < low ? type.above(from) : from, type.below(to)};
    if (d.interval.least > d.interval.greatest) d.interval.least = d.interval.greatest = from;
  } else {
    d.interval = {from, type.nearest(to - from), from, to};
  }
  if (out.dtype == DType::f64) {
    take_words(d, {Use::uniform, Use::uniform_lower});
  } else {
    take_words(d, {Use::uniform});
  }
  return ops::run_random(d, out, {}, options);
}

std::uint64_t draw_normal(std::string_view op, const View& out, double mean, double stddev,
                          const RandomOptions& options) {
  const Check check(op, options.check_only, options.cuda);
  Distribution d = begin(check, Kind::normal, out, options);
  const double most = Floats(out.dtype == DType::f64 ? DType::f64 : DType::f32).greatest();
  check.require(std::abs(mean) <= most, "mean is ", mean, "; it must be within ", most);
  check.require(stddev >= 0 && stddev <= most, "std is ", stddev, "; it must be in [0, ", most,
                "]");
  d.mean = mean;
  d.stddev = stddev;
  take_words(d, {Use::normal});
  return ops::run_random(d, out, {}, options);
}

struct Bounds {
  std::int64_t low, last;
};

// The integers that a type holds without gaps.
Bounds exact_integers(DType dtype) {
  if (is_floating(dtype)) {
    const std::int64_t most = std::int64_t{1} << Floats(dtype).digits();
    return {-most, most};
  }
  if (dtype == DType::i64) return {INT64_MIN, INT64_MAX};
  if (dtype == DType::i32) return {INT32_MIN, INT32_MAX};
  return {0, dtype == DType::u8 ? UINT8_MAX : UINT32_MAX};
}

// Beyond those, PyTorch moves a bound inwards if a number next to it would round past it.
Bounds rounded_inwards(Bounds bounds, const Floats& type) {
  const double first = type.nearest(static_cast<double>(bounds.low + 1));
  const double last = type.nearest(static_cast<double>(bounds.last));
  if (static_cast<std::int64_t>(first) < bounds.low) {
    bounds.low = static_cast<std::int64_t>(type.above(first));
  }
  if (static_cast<std::int64_t>(last) > bounds.last) {
    bounds.last = static_cast<std::int64_t>(type.below(last)) - 1;
  }
  return bounds;
}

// PyTorch's rule changed in 1.5 and in 2.7.
bool takes_two_words(DType dtype, std::uint64_t range_less_one, Profile::Era era) {
  if (era == Profile::Era::torch_1_0) return size_of(dtype) == 8;
  if (era == Profile::Era::torch_1_5) return range_less_one >= UINT32_MAX;
  return range_less_one >= (1 << 28) - 1;
}

std::uint64_t draw_integers(const Check& check, const View& out, const Bounds asked,
                            const RandomOptions& options) {
  Distribution d = begin(check, Kind::integer, out, options);
  Bounds allowed = exact_integers(out.dtype);
  const bool rounds = !d.portable && is_floating(out.dtype);
  if (rounds) {
    allowed.last = static_cast<std::int64_t>(std::min(Floats(out.dtype).greatest(), 0x1p62));
    allowed.low = -allowed.last;
  }
  check.require(asked.low >= allowed.low && asked.last <= allowed.last, "low and high give [",
                asked.low, ", ", asked.last, "]; with ", out.dtype, " that must lie within [",
                allowed.low, ", ", allowed.last, "]");
  const Bounds bounds = rounds ? rounded_inwards(asked, Floats(out.dtype)) : asked;
  check.require(bounds.low <= bounds.last, "low and high give [", asked.low, ", ", asked.last,
                "], which ", out.dtype, " cannot tell apart; use a wider type");

  const std::uint64_t distance = static_cast<std::uint64_t>(bounds.last) - bounds.low;
  d.low = bounds.low;
  d.range = distance + 1;
  if (!d.portable) {
    d.words = takes_two_words(out.dtype, distance, options.profile.era()) ? 2 : 1;
    check.require(d.words == 2 || distance < UINT32_MAX, "low and high give [", asked.low, ", ",
                  asked.last, "]; profile ", options.profile.name(), " draws one word for ",
                  out.dtype, ", so that must hold fewer than 2^32 integers");
  } else if (distance < math::two_word_range) {
    take_words(d, {Use::integer_upper, Use::integer_middle});
  } else {
    take_words(d, {Use::integer_upper, Use::integer_middle, Use::integer_lower});
  }
  return ops::run_random(d, out, {}, options);
}

}  // namespace

std::uint64_t rand(const View& out, const RandomOptions& options) {
  return draw_uniform("rand", out, 0, 1, options);
}

std::uint64_t uniform(const View& out, double low, double high, const RandomOptions& options) {
  return draw_uniform("uniform", out, low, high, options);
}

std::uint64_t randn(const View& out, const RandomOptions& options) {
  return draw_normal("randn", out, 0, 1, options);
}

std::uint64_t normal(const View& out, double mean, double stddev, const RandomOptions& options) {
  return draw_normal("normal", out, mean, stddev, options);
}

std::uint64_t randint(const View& out, std::int64_t low, std::int64_t high,
                      const RandomOptions& options) {
  const Check check("randint", options.check_only, options.cuda);
  check.require(low < high, "low is ", low, " and high is ", high, "; low must be below high");
  return draw_integers(check, out, {low, high - 1}, options);
}

std::uint64_t randint_inclusive(const View& out, std::int64_t low, std::int64_t last,
                                const RandomOptions& options) {
  const Check check("randint", options.check_only, options.cuda);
  check.require(low <= last, "low is ", low, " and last is ", last, "; low must be at most last");
  return draw_integers(check, out, {low, last}, options);
}

std::uint64_t exponential(const View& out, double rate, const RandomOptions& options) {
  const Check check("exponential", options.check_only, options.cuda);
  begin(check, Kind::exponential, out, options);
  const double least = out.dtype == DType::f64 ? 0x1p-1022 : 0x1p-126;
  check.require(rate >= least, "rate is ", rate, "; it must be at least ", least);
  return ops::run_random(ops::exponential_distribution(out.dtype, rate, options.profile), out, {},
                         options);
}

std::uint64_t bernoulli(const View& out, double p, const RandomOptions& options) {
  const Check check("bernoulli", options.check_only, options.cuda);
  Distribution d = begin(check, Kind::bernoulli, out, options);
  check.require(p >= 0 && p <= 1, "p is ", p, "; it must be in [0, 1]");
  take_words(d, {Use::bernoulli});
  d.p = p;
  d.limit =
      d.portable ? math::portable_bernoulli_limit(p) : math::grid_limit(static_cast<float>(p));
  return ops::run_random(d, out, {}, options);
}

std::uint64_t bernoulli(const View& out, const ConstView& p, const RandomOptions& options) {
  const Check check("bernoulli", options.check_only, options.cuda);
  Distribution d = begin(check, Kind::bernoulli, out, options);
  check.input("p", p);
  check.floating("p", p.dtype);
  check.shape("p", p.shape, out.shape, "like out");
  check.in_place_or_disjoint("out", out, "p", p);
  // The host cannot read a GPU's tensor, so there the kernel marks what a bad element gives.
  const bool readable = !options.check_only && !options.cuda;
  if (const auto bad = readable ? cpu::bad_probability(p) : std::nullopt) {
    check.fail(Error::Kind::value, "p holds ", *bad, "; every element must be in [0, 1]");
  }
  if (d.portable) take_words(d, {Use::bernoulli});
  d.limit = 1;  // each word is first replaced by its decision
  return ops::run_random(d, out, p, options);
}

}  // namespace samedice
