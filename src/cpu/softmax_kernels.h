// The vector work behind cross-entropy and token statistics. Real is float, or double for f64
// logits. Arrays of function pointers are indexed by the DType of the tensor in memory.
#pragma once

#include <cstdint>

#include "cpu/dispatch.h"
#include "math/softmax.h"

namespace samedice::cpu {

// Elements past its end that a kernel may read or write in any buffer of Real.
inline constexpr std::int64_t real_slack = 32;

// What to find besides the maximum, the sum of exponentials and the target's logit.
struct SumOptions {
  math::LogitTransform transform;
  bool spread = false;
  bool entropy = false;
  bool argmax = false;
};

// ---- Runs: some or all of one row's classes, with vectors along them

// The ends of a run share cache lines with its neighbours, which a shorter one cannot make up for.
inline constexpr std::int64_t least_streamed = 256;

struct RunOut {
  void* data = nullptr;
  std::int64_t count = 0;
  bool stream = false;  // only for least_streamed elements or more
};

template <class Real>
struct GradientRun {
  const Real* values;  // z, or exp(z - shift) if `exponentiated`
  bool exponentiated;  // only without a soft cap or a slope
  Real shift;
  math::GradientFactors<Real> factors;
  const Real* mass;
  Real cap;
  std::int64_t target;  // may be outside the run
  RunOut out;
};

template <class Real>
struct LogProbRun {
  const Real* z;
  Real max, log_sum;
  RunOut out;
};

enum class Keep { nothing, logits, exps };

template <class Real>
struct Run {
  const void* logits;
  std::int64_t count;
  std::int64_t target;  // may be outside the run
  const Real* mass;     // by class; null means 1 for each. Null in all of a call's runs or in none
  Real* kept;           // may be `logits`
  // If not null, an earlier row's gradient, to be written from `kept` as that is overwritten. Its
  // stores then hide behind this run's arithmetic. It has this run's type and count, and
  // finite factors and values; the call keeps exponentials, and has no masses, cap or entropy.
  const GradientRun<Real>* pending;
  // The same for log-probabilities, which need not be finite, in a call that keeps logits.
  const LogProbRun<Real>* pending_log_probs;
  // Sums are taken against `max`, which the kernel raises to the run's own maximum and, if the run
  // `continues` a row, to the `max` of the run before it.
  bool continues;
  Real max;

  Real sum_exp, target_logit, spread_sum, spread_mass, entropy_sum;
  Real largest;         // of the logits before their transform, here and in the runs continued
  std::int64_t argmax;  // -1 if it was not asked for, or if `largest` comes from elsewhere
};

// A strided matrix in a tensor: element (i, j) is at i * strides[0] + j * strides[1].
struct Matrix {
  std::int64_t size[2];
  std::int64_t strides[2];
  bool stream = false;  // whether scattering may write around the cache
};

template <class Real>
struct SoftmaxKernels {
  void (*sum[4])(Run<Real>* runs, std::int64_t count, const SumOptions& options, Keep keep);
  void (*log_probs[4])(const LogProbRun<Real>& run);
  void (*gradient[4])(const GradientRun<Real>& run);
  // Reads `logits` in place of run.values. No soft cap or slope. Null on the plain path.
  using KnownGradient = void (*)(const void* logits, const math::LogitTransform& transform,
                                 const GradientRun<Real>& run);
  KnownGradient known_gradient[4];
};
SAMEDICE_DECLARE_KERNELS(SoftmaxKernels<float>);
SAMEDICE_DECLARE_KERNELS(SoftmaxKernels<double>);

// Between a matrix and a buffer that has element (i, j) at i * pitch + j. Gathering may spoil 15
// elements after each of the buffer's rows.
template <class Real>
struct StagingKernels {
  void (*gather[4])(const void* from, const Matrix& matrix, Real* to, std::int64_t pitch);
  void (*scatter[4])(const Real* from, std::int64_t pitch, void* to, const Matrix& matrix);
};
SAMEDICE_DECLARE_KERNELS(StagingKernels<float>);
SAMEDICE_DECLARE_KERNELS(StagingKernels<double>);

// ---- A slab of long rows, with vectors across them: class c of row r is at c * class_stride + r

inline constexpr std::int64_t slab_rows = 1024;
inline constexpr std::int64_t slab_pitch = slab_rows + 16;

struct Slab {
  const void* logits;
  std::int64_t rows, classes, class_stride;
};

// A Run's results, by row. The kernel raises `max`, and sets `spread_sum` only if asked to.
struct SlabSums {
  static constexpr std::int64_t scratch_size = 32 * slab_pitch;
  float *max, *sum_exp, *spread_sum, *scratch;
};

// A GradientRun's numbers, by row. A row whose target is NaN gets zeros.
struct SlabGradient {
  const float *shift, *prob, *spread, *target_term, *target;
  void* out;
  std::int64_t class_stride;
  bool stream;
};

// No masses, soft cap, entropy or arg-max. Null for f64, and on the plain path.
struct SlabKernels {
  void (*sum[4])(const Slab& slab, const SumOptions& options, const SlabSums& sums);
  void (*gradient[4])(const Slab& slab, const math::LogitTransform& transform,
                      const SlabGradient& gradient);
};
SAMEDICE_DECLARE_KERNELS(SlabKernels);

// ---- A panel of short rows, with vectors across them: class c of row r is at c * pitch + r

inline constexpr std::int64_t panel_rows = 128;
inline constexpr std::int64_t panel_pitch = panel_rows + 16;

// Kernels may round `rows` up to a multiple of 64, whatever the added rows hold.
template <class Real>
struct Panel {
  std::int64_t rows, classes;
  Real* z;
  Real* exps;         // may be z, if there is no soft cap or entropy
  const Real* mass;   // null means 1 for each, and leaves spread_mass as it is
  bool wants_losses;  // log_sum, target_logit and spread_sum

  // Memory to fetch behind the exponentials' arithmetic: the next rows' logits, and the place of
  // these rows' results. Each advances by `bytes` for every element of the panel.
  struct Wanted {
    const void* first;
    std::int64_t bytes;
  } wanted[2];

  using Column = Real[panel_rows];
  alignas(64) Column target;  // the class, or a number that is none
  Column max, sum_exp, log_sum, target_logit, argmax, spread_sum, spread_mass, entropy_sum;
  math::GradientFactors<Column> factors;
};

// All null on the plain path, which has no use for panels.
template <class Real>
struct PanelKernels {
  // Transforms z, and fills exps and the columns from max to entropy_sum, as in a RowSummary.
  void (*sum)(Panel<Real>& panel, const SumOptions& options);
  // Replaces exps by the gradient.
  void (*gradient)(Panel<Real>& panel, const SumOptions& options);
  // Replaces z by the log-probabilities.
  void (*log_probs)(Panel<Real>& panel);
};
SAMEDICE_DECLARE_KERNELS(PanelKernels<float>);
SAMEDICE_DECLARE_KERNELS(PanelKernels<double>);

}  // namespace samedice::cpu
