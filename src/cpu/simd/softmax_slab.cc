// Long rows that lie side by side, with vectors across them. The sums are taken in the order of
// softmax.cc, whose vectors run along a row, so that a layout changes no bit.
#include "cpu/simd/softmax_writer.h"

namespace samedice::cpu {
namespace simd {
namespace {

// How many lines of `rows` logits to fetch ahead. Lines that lie far apart are beyond the
// processor's own prefetching.
template <class T>
SAMEDICE_INLINE std::int64_t lines_ahead(std::int64_t rows, std::int64_t lines_at_once) {
  return 1 + (fetch_distance - 1) / (lines_at_once * rows * static_cast<std::int64_t>(sizeof(T)));
}

// Calls take(r, v) for each vector of rows, with its logits of `n` classes that are `apart`
// elements from each other. It also fetches what lies `ahead` elements after each.
template <int n, class T, class Take>
SAMEDICE_INLINE void across(const T* first, std::int64_t rows, std::int64_t apart,
                            std::int64_t ahead, Take take) {
  for (std::int64_t r = 0; r < rows; r += lanes) {
    VF v[n];
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
      const T* const at = first + k * apart + r;
      prefetch(at, ahead * static_cast<std::int64_t>(sizeof(T)));
      v[k] = HWY_LIKELY(r + lanes <= rows) ? load(at) : load(at, rows - r);
    }
    take(r, v);
  }
}

template <class T>
void raise_maxima(const Slab& slab, const Transform<float> transform, float* max, float* largest) {
  const auto* const logits = static_cast<const T*>(slab.logits);
  const std::int64_t rows = slab.rows, stride = slab.class_stride;
  const std::int64_t ahead = 4 * lines_ahead<T>(rows, 4) * stride;
  for (std::int64_t r = 0; r < rows; r += lanes) store(splat(-INFINITY), largest + r);
  std::int64_t c = 0;
  for (; c + 4 <= slab.classes; c += 4) {
    across<4>(logits + c * stride, rows, stride, ahead,
              [=](std::int64_t r, VF(&v)[4]) SAMEDICE_INLINE_LAMBDA {
                store(hn::Max(load(largest + r), hn::Max(hn::Max(v[0], v[1]), hn::Max(v[2], v[3]))),
                      largest + r);
              });
  }
  for (; c < slab.classes; ++c) {
    across<1>(logits + c * stride, rows, 0, 0,
              [=](std::int64_t r, VF(&v)[1])
                  SAMEDICE_INLINE_LAMBDA { store(hn::Max(load(largest + r), v[0]), largest + r); });
  }
  for (std::int64_t r = 0; r < rows; r += lanes) {
    VF own[] = {load(largest + r)};
    transform.apply<false>(own);
    store(hn::IfThenElse(load(max + r) > own[0], load(max + r), own[0]), max + r, rows - r);
  }
}

// What total() does with a vector's lanes, where each lane is a column of `parts`.
void add_lanes(float* parts, std::int64_t rows, float* to) {
  for (std::int64_t half = lanes / 2; half > 0; half /= 2) {
    for (float* part = parts; part < parts + half * slab_pitch; part += slab_pitch) {
      for (std::int64_t r = 0; r < rows; r += lanes)
        store(load(part + r) + load(part + half * slab_pitch + r), part + r);
    }
  }
  std::memcpy(to, parts, rows * sizeof(float));
}

template <class T>
void sum(const Slab& slab, const SumOptions& options, const SlabSums& sums) {
  static_assert(2 * lanes * slab_pitch <= SlabSums::scratch_size);
  const auto* const logits = static_cast<const T*>(slab.logits);
  const std::int64_t rows = slab.rows, stride = slab.class_stride;
  const Transform<float> transform(options.transform);
  const bool spread = options.spread;
  const float* const max = sums.max;
  float* const exp_parts = sums.scratch;
  float* const spread_parts = exp_parts + lanes * slab_pitch;
  raise_maxima<T>(slab, transform, sums.max, sums.scratch);
  for (std::int64_t lane = 0; lane < (spread ? 2 : 1) * lanes; ++lane)
    std::memset(exp_parts + lane * slab_pitch, 0, (rows + lanes - 1) / lanes * vector_bytes);

  // Class c goes to the part that stands for lane c % lanes.
  const auto add_to = [=](std::int64_t c) SAMEDICE_INLINE_LAMBDA {
    return [=, part = c % lanes * slab_pitch]<int n>(std::int64_t r, VF(&v)[n])
               SAMEDICE_INLINE_LAMBDA {
                 transform.apply<false>(v);
                 const VF shift = shift_for(load(max + r));
                 SAMEDICE_UNROLL for (int k = 0; k < n; ++k) v[k] -= shift;
                 if (spread)
                   store(load(spread_parts + part + r) + sum_of(v), spread_parts + part + r);
                 exp_nonpositive(v);
                 store(load(exp_parts + part + r) + sum_of(v), exp_parts + part + r);
               };
  };
  // A step takes a class from each of four runs of `lanes` classes.
  const auto first_class = [](std::int64_t step) SAMEDICE_INLINE_LAMBDA {
    return step / lanes * 4 * lanes + step % lanes;
  };
  const std::int64_t steps = slab.classes / (4 * lanes) * lanes;
  const std::int64_t steps_ahead = lines_ahead<T>(rows, 4);
  for (std::int64_t step = 0; step < steps; ++step) {
    const std::int64_t c = first_class(step);
    across<4>(logits + c * stride, rows, lanes * stride,
              (first_class(step + steps_ahead) - c) * stride, add_to(c));
  }
  for (std::int64_t c = 4 * steps; c < slab.classes; ++c)
    across<1>(logits + c * stride, rows, 0, lines_ahead<T>(rows, 1) * stride, add_to(c));

  add_lanes(exp_parts, rows, sums.sum_exp);
  if (spread) add_lanes(spread_parts, rows, sums.spread_sum);
}

// A RunWriter's value: one class's gradient in each row.
template <class T>
struct ClassGradient {
  SAMEDICE_INLINE VF operator()(std::int64_t r, bool /*near*/) const {
    VF v[] = {load(logits + r, rows - r)};
    convert(v, r);
    return v[0];
  }

  template <int n>
  SAMEDICE_INLINE void several(VF (&v)[n], std::int64_t r, bool /*near*/) const {
    constexpr std::int64_t bytes = n * lanes * sizeof(T);
    SAMEDICE_UNROLL for (int k = 0; k < bytes; k += 64) prefetch(logits + r, ahead + k);
    SAMEDICE_UNROLL for (int k = 0; k < n; k += 2) load_two(logits + r + k * lanes, v + k);
    convert(v, r);
  }

  template <int n>
  SAMEDICE_INLINE void convert(VF (&v)[n], std::int64_t first) const {
    transform.apply<false>(v);
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) v[k] -= load(of.shift + first + k * lanes);
    exp_nonpositive(v);
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
      const std::int64_t r = first + k * lanes;
      const VF target = load(of.target + r);
      const VF taken =
          load(of.spread + r) + hn::IfThenElseZero(target == place, load(of.target_term + r));
      v[k] = hn::IfThenElseZero(is_number(target),
                                math::logit_gradient(v[k], load(of.prob + r), taken));
    }
  }

  VF place;  // the class
  const T* logits;
  std::int64_t rows;
  std::int64_t ahead;  // how far to prefetch, in bytes
  Transform<float> transform;
  SlabGradient of;
};

template <class T>
void gradient(const Slab& slab, const math::LogitTransform& options, const SlabGradient& of) {
  const Transform<float> transform(options);
  const std::int64_t rows = slab.rows;
  const std::int64_t ahead =
      lines_ahead<T>(rows, 1) * slab.class_stride * static_cast<std::int64_t>(sizeof(T));
  for (std::int64_t c = 0; c < slab.classes; ++c) {
    const T* const logits = static_cast<const T*>(slab.logits) + c * slab.class_stride;
    T* const out = static_cast<T*>(of.out) + c * of.class_stride;
    RunWriter<T, ClassGradient<T>> writer(
        {out, rows, of.stream && rows >= least_streamed}, -1,
        {splat(static_cast<float>(c)), logits, rows, ahead, transform, of});
    while (writer.template can_step<2>()) writer.template step<2>();
    writer.finish();
  }
}

}  // namespace
}  // namespace simd

template <>
const SlabKernels& kernels_for<SlabKernels, simd::isa>() {
  static constexpr SlabKernels table{
      {simd::sum<float>, simd::sum<Float16>, simd::sum<BFloat16>},
      {simd::gradient<float>, simd::gradient<Float16>, simd::gradient<BFloat16>}};
  return table;
}

}  // namespace samedice::cpu
