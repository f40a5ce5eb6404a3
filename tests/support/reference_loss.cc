#include "support/reference_loss.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace samedice::test {

LossAnswer reference_loss(const LossProblem& problem) {
  const CrossEntropyOptions& options = problem.options;
  const std::int64_t classes = problem.classes;
  const bool soft = !problem.probabilities.empty();
  const auto weight = [&](std::int64_t c) {
    return problem.weights.empty() ? 1 : problem.weights[c];
  };
  const auto target = [&](std::int64_t n) { return static_cast<std::int64_t>(problem.targets[n]); };
  const auto counts = [&](std::int64_t n) { return soft || target(n) != options.ignore_index; };

  double divisor = options.divisor.value_or(1);
  double z_divisor = divisor;
  if (options.reduction == Reduction::mean && !options.divisor) {
    divisor = z_divisor = 0;
    for (std::int64_t n = 0; n < problem.rows; ++n) {
      if (!counts(n)) continue;
      divisor += soft ? 1 : weight(target(n));
      z_divisor += 1;
    }
  }

  LossAnswer answer;
  answer.loss.resize(problem.rows);
  answer.z_loss.resize(problem.rows);
  answer.grad.resize(problem.logits.size());
  for (std::int64_t n = 0; n < problem.rows; ++n) {
    std::vector<double> z(classes), slope(classes, options.logit_scale), share(classes);
    for (std::int64_t c = 0; c < classes; ++c) {
      z[c] = problem.logits[n * classes + c] * options.logit_scale;
      if (!options.softcap) continue;
      const double tanh = std::tanh(z[c] / *options.softcap);
      z[c] = *options.softcap * tanh;
      slope[c] *= 1 - tanh * tanh;
    }
    const double max = *std::max_element(z.begin(), z.end());
    double sum = 0;
    for (const double value : z) sum += std::exp(value - max);
    const double lse = max + std::log(sum);
    answer.lse.push_back(lse);
    for (const double value : z) answer.log_probs.push_back(value - max - std::log(sum));
    if (!counts(n)) continue;

    const double* log_probs = &answer.log_probs[n * classes];
    for (std::int64_t c = 0; c < classes; ++c) {
      const double wanted = soft ? problem.probabilities[n * classes + c] : c == target(n) ? 1 : 0;
      share[c] = weight(c) * ((1 - options.label_smoothing) * wanted +
                              options.label_smoothing / static_cast<double>(classes));
      if (share[c] != 0) answer.loss[n] -= share[c] * log_probs[c];
    }
    answer.z_loss[n] = options.z_loss == 0 ? 0 : options.z_loss * lse * lse;

    const std::int64_t slot = options.reduction == Reduction::none ? n : 0;
    const double g = problem.upstream.empty() ? 1 : problem.upstream[slot];
    const double gz = (problem.z_upstream.empty() ? 0 : problem.z_upstream[slot]) +
                      (options.z_loss_in_loss ? g : 0);
    const double pull = g / divisor * std::accumulate(share.begin(), share.end(), 0.0);
    const double z_pull = options.z_loss == 0 ? 0 : gz / z_divisor * 2 * options.z_loss * lse;
    answer.grad_scale =
        std::max(answer.grad_scale, (std::abs(pull) + std::abs(z_pull)) * options.logit_scale);
    for (std::int64_t c = 0; c < classes; ++c) {
      answer.grad[n * classes + c] =
          slope[c] * (std::exp(log_probs[c]) * (pull + z_pull) - g / divisor * share[c]);
    }
  }

  if (options.reduction != Reduction::none) {
    answer.loss = {std::accumulate(answer.loss.begin(), answer.loss.end(), 0.0)};
    answer.z_loss = {std::accumulate(answer.z_loss.begin(), answer.z_loss.end(), 0.0)};
  }
  for (std::size_t n = 0; n < answer.loss.size(); ++n) {
    if (options.z_loss != 0) answer.z_loss[n] /= z_divisor;
    answer.loss[n] = answer.loss[n] / divisor + (options.z_loss_in_loss ? answer.z_loss[n] : 0);
  }
  return answer;
}

}  // namespace samedice::test
