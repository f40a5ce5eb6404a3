// aclnnDropoutV3, and the operators that make a mask and apply one.
#include "samedice/dropout.h"

#include <cstdint>
#include <string>

#include "aclnnop/aclnn_dropout_backward.h"
#include "aclnnop/aclnn_dropout_do_mask.h"
#include "aclnnop/aclnn_dropout_gen_mask.h"
#include "aclnnop/aclnn_dropout_v3.h"
#include "executor.h"
#include "handles.h"
#include "mask.h"

namespace samedice::acl {
namespace {

const Profile& ascend_profile() {
  static const Profile profile = Profile::named("ascend-950");
  return profile;
}

double probability(const char* name, double p) {
  if (!(p >= 0 && p <= 1)) refuse(name, to_text(p), "in [0, 1]");
  return p;
}

// V3 writes no mask at these two, so DoMask, its backward pass, must not read one.
bool needs_mask(const DropoutOptions& options) { return options.p != 0 && options.p != 1; }

DropoutOptions for_call(DropoutOptions options, const Call& call) {
  options.check_only = call.check_only;
  options.cuda = call.cuda;
  return options;
}

// Returns the number of elements.
std::int64_t use_input_and_output(Operand& input, Operand& out) {
  const Layout& layout = input.use_floating();
  out.use_floating();
  out.require_shape(layout.shape);
  return layout.size();
}

Plan plan_v3(Operands operands, double p, std::int64_t seed, std::int64_t offset) {
  enum { input, noise_shape, out, mask_out };
  Plan plan(std::move(operands));
  if (plan.operands[noise_shape].handle() != nullptr) {
    refuse("optionalNoiseShape", "a tensor", "null: the parameter is reserved");
  }
  plan.elements = use_input_and_output(plan.operands[input], plan.operands[out]);
  const Mask mask(plan, mask_out, MaskLength::exact);
  if (offset % 4 != 0) refuse("offset", std::to_string(offset), "a multiple of 4");
  // Frameworks pass unsigned seeds and offsets through the signed parameters.
  const DropoutOptions options{.p = probability("p", p),
                               .seed = static_cast<std::uint64_t>(seed),
                               .offset = static_cast<std::uint64_t>(offset),
                               .profile = ascend_profile()};
  plan.kernel = [mask, options](const Call& call) {
    const View from = call.operands[input].view();
    const View to = call.operands[out].view();
    if (!needs_mask(options)) return dropout(from, to, for_call(options, call));
    mask.write(call, [&](auto bytes) { dropout(from, to, bytes, for_call(options, call)); });
  };
  return plan;
}

Plan plan_masking(Operands operands, MaskLength length, const DropoutOptions& options,
                  bool reads_mask) {
  enum { input, mask_in, out };
  Plan plan(std::move(operands));
  plan.elements = use_input_and_output(plan.operands[input], plan.operands[out]);
  const Mask mask(plan, mask_in, length);
  plan.kernel = [mask, options, reads_mask](const Call& call) {
    const View from = call.operands[input].view();
    const View to = call.operands[out].view();
    if (!reads_mask) return dropout(from, to, for_call(options, call));
    mask.read(call,
              [&](auto bytes) { dropout_backward(from, bytes, to, for_call(options, call)); });
  };
  return plan;
}

// Only the number of elements matters to the portable profile, so the shape may have any rank.
std::int64_t count_elements(const aclIntArray* shape) {
  const auto array = find_handle<IntArray>(shape, "shape", aclnn_codes);
  std::int64_t elements = 1;
  for (const std::int64_t size : array->values) {
    if (size < 0) refuse("a size in shape", std::to_string(size), "at least 0");
    elements = element_count({elements, size});
  }
  return elements;
}

Plan plan_gen_mask(const aclIntArray* shape, double prob, std::int64_t seed, std::int64_t offset,
                   const aclTensor* mask_out) {
  Plan plan(find_operands({{"mask", mask_out, Role::output}}));
  plan.elements = count_elements(shape);
  const Mask mask(plan, 0, MaskLength::at_least);
  const DropoutOptions options{.p = probability("prob", prob),
                               .seed = static_cast<std::uint64_t>(seed),
                               .offset = static_cast<std::uint64_t>(offset)};
  plan.kernel = [mask, options, layout = Layout(DType::f32, {plan.elements})](const Call& call) {
    mask.write(call, [&](auto bytes) { dropout_mask(layout, bytes, for_call(options, call)); });
  };
  return plan;
}

}  // namespace
}  // namespace samedice::acl

using namespace samedice::acl;

aclnnStatus aclnnDropoutV3GetWorkspaceSize(const aclTensor* input,
                                           const aclTensor* optionalNoiseShape, double p,
                                           int64_t seed, int64_t offset, aclTensor* out,
                                           aclTensor* maskOut, uint64_t* workspaceSize,
                                           aclOpExecutor** executor) {
  return first_phase(__func__, "aclnnDropoutV3", workspaceSize, executor, [&] {
    Operands operands =
        find_operands({{"input", input, Role::input},
                       {"optionalNoiseShape", optionalNoiseShape, Role::optional_input},
                       {"out", out, Role::output},
                       {"maskOut", maskOut, Role::output}});
    return plan_v3(std::move(operands), p, seed, offset);
  });
}

aclnnStatus aclnnDropoutDoMaskGetWorkspaceSize(const aclTensor* self, const aclTensor* mask,
                                               double prob, aclTensor* out, uint64_t* workspaceSize,
                                               aclOpExecutor** executor) {
  return first_phase(__func__, "aclnnDropoutDoMask", workspaceSize, executor, [&] {
    Operands operands = find_operands(
        {{"self", self, Role::input}, {"mask", mask, Role::input}, {"out", out, Role::output}});
    // V3's profile, so that the gradient is scaled by the very number that the forward pass used.
    const samedice::DropoutOptions options{.p = probability("prob", prob),
                                           .profile = ascend_profile()};
    return plan_masking(std::move(operands), MaskLength::at_least, options, needs_mask(options));
  });
}

aclnnStatus aclnnDropoutBackwardGetWorkspaceSize(const aclTensor* gradOutput, const aclTensor* mask,
                                                 double scale, aclTensor* out,
                                                 uint64_t* workspaceSize,
                                                 aclOpExecutor** executor) {
  return first_phase(__func__, "aclnnDropoutBackward", workspaceSize, executor, [&] {
    Operands operands = find_operands({{"gradOutput", gradOutput, Role::input},
                                       {"mask", mask, Role::input},
                                       {"out", out, Role::output}});
    if (!(scale >= 1 || scale == 0)) {
      refuse("scale", to_text(scale), "1 / (1 - p), which is at least 1, or 0 for p = 1");
    }
    const samedice::DropoutOptions options{.p = scale == 0 ? 1 : 1 - 1 / scale};
    return plan_masking(std::move(operands), MaskLength::exact, options, options.p != 1);
  });
}

aclnnStatus aclnnDropoutGenMaskGetWorkspaceSize(const aclIntArray* shape, double prob, int64_t seed,
                                                int64_t offset, aclTensor* mask,
                                                uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, "aclnnDropoutGenMask", workspaceSize, executor,
                     [&] { return plan_gen_mask(shape, prob, seed, offset, mask); });
}

aclnnStatus aclnnDropoutGenMaskV2GetWorkspaceSize(const aclIntArray* shape, double prob,
                                                  int64_t seed, int64_t offset,
                                                  aclDataType probDataType, aclTensor* mask,
                                                  uint64_t* workspaceSize,
                                                  aclOpExecutor** executor) {
  return first_phase(__func__, "aclnnDropoutGenMaskV2", workspaceSize, executor, [&] {
    Plan plan = plan_gen_mask(shape, prob, seed, offset, mask);
    if (probDataType != ACL_FLOAT && probDataType != ACL_FLOAT16 && probDataType != ACL_BF16) {
      refuse("probDataType", type_name(probDataType), "ACL_FLOAT, ACL_FLOAT16 or ACL_BF16");
    }
    return plan;
  });
}

aclnnStatus aclnnDropoutV3(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                           aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnDropoutDoMask(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                               aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnDropoutBackward(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                 aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnDropoutGenMask(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnDropoutGenMaskV2(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                  aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
