// The vector work behind cross-entropy and token statistics. Logits are first widened into a
// thread's own buffer, so only the first and the last step know the storage type. Real is float,
// or double for f64 logits. Arrays of function pointers are indexed by DType.
#pragma once

#include <cstdint>

#include "cpu/dispatch.h"
#include "math/softmax.h"

namespace samedice::cpu {

// Elements past its end that a kernel may read or write in any buffer of Real.
inline constexpr std::int64_t real_slack = 32;

// Which sums, besides that of the exponentials.
template <class Real>
struct SumOptions {
  bool spread = false;
  const Real* mass = nullptr;  // by class; null means 1 for each
  bool entropy = false;
};

// ---- A run of one row's classes, with vectors along it

template <class Real>
struct RunSums {
  Real max, exp, spread, mass, entropy;
};

enum class Keep { nothing, logits, exps };

template <class Real>
struct SumRun {
  const void* logits;  // with no transform left to apply
  std::int64_t count;
  Real shift;  // if the maximum turns out to be above it, the sums mean nothing
  SumOptions<Real> options;
  Keep keep;
  Real* kept;  // may be `logits`
};

// Memory to fetch meanwhile: `bytes` for every 32 elements handled, from `distance` bytes past
// `base`.
struct Prefetch {
  const void* base = nullptr;
  std::int64_t distance = 0;
  std::int64_t bytes = 0;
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
};

struct RunOut {
  void* data;
  std::int64_t count;
  bool stream;
  Prefetch next;
};

// ---- A panel of short rows, with vectors across them: class c of row r is at c * pitch + r

inline constexpr std::int64_t panel_rows = 64;
inline constexpr std::int64_t panel_pitch = panel_rows + 16;

struct Panel {
  std::int64_t rows, classes;
  float* z;
  float* exps;
  alignas(64) float max[panel_rows];
  float sum_exp[panel_rows];
  float log_sum[panel_rows];
  float target_logit[panel_rows];
  float argmax[panel_rows];
  float spread_sum[panel_rows];
  float entropy_sum[panel_rows];
  math::GradientFactors<float[panel_rows]> factors;
  std::int32_t target[panel_rows];  // the class, or -1
};

// A strided matrix in a tensor: element (i, j) is at i * strides[0] + j * strides[1].
struct Matrix {
  std::int64_t size[2];
  std::int64_t strides[2];
};

template <class Real>
struct SoftmaxKernels {
  // z = transform(logits), which may be in place. Returns the maximum.
  Real (*load[4])(const void* logits, std::int64_t count, const math::LogitTransform& transform,
                  Real* z, const Prefetch& next);
  // Masses and entropy need logits of type Real, and Keep::logits needs neither.
  RunSums<Real> (*sum[4])(const SumRun<Real>& run, const Prefetch& next);
  // Where the first z equal to `value` is, or -1.
  std::int64_t (*find)(const Real* z, std::int64_t count, Real value);
  void (*log_probs[4])(const Real* z, Real max, Real log_sum, const RunOut& out);
  void (*gradient[4])(const GradientRun<Real>& run, const RunOut& out);

  // Between a matrix and a buffer that has element (i, j) at i * pitch + j. Gathering may spoil
  // 15 elements after each of the buffer's rows.
  void (*gather[4])(const void* from, const Matrix& matrix, Real* to, std::int64_t pitch);
  void (*scatter[4])(const Real* from, std::int64_t pitch, void* to, const Matrix& matrix);
};
SAMEDICE_DECLARE_KERNELS(SoftmaxKernels<float>);
template <>
const SoftmaxKernels<double>& kernels_for<SoftmaxKernels<double>, Isa::plain>();

// All null on the plain path, which has no use for panels.
struct PanelKernels {
  // Fills exps, max, target_logit and the sums.
  void (*sum)(Panel& panel, const SumOptions<float>& options, const Prefetch& next);
  void (*argmax)(Panel& panel);
  // Replaces exps by the gradient.
  void (*gradient)(Panel& panel, const float* mass, float cap, bool sloped, const Prefetch& next);
  // Replaces z by the log-probabilities.
  void (*log_probs)(Panel& panel);
};
SAMEDICE_DECLARE_KERNELS(PanelKernels);

}  // namespace samedice::cpu
