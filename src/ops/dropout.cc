#include "samedice/dropout.h"

#include <bit>

#include "cpu/dropout.h"
#include "cuda/back_end.h"
#include "ops/check.h"
#include "ops/dropout_profile.h"
#include "ops/positions.h"

namespace samedice {
namespace {

using ops::Check;
using ops::Pass;

void check_mask_options(const Check& check, const Dims& shape, const DropoutOptions& options) {
  const int padding = options.mask_padding;
  check.require(padding >= 1 && padding <= 16 && std::has_single_bit<unsigned>(padding),
                "mask_padding is ", padding, "; it must be 1, 2, 4, 8 or 16");
  check.require(options.shared_axes >> shape.size() == 0, "shared_axes names axis ",
                std::bit_width(options.shared_axes) - 1, "; the shape ", shape, " has ",
                shape.size(), " axes");
}

// Builds a plan step by step, checking each argument as it comes.
class Call {
 public:
  Call(std::string_view op, std::string_view name, const Layout& tensor,
       const DropoutOptions& options)
      : check_(op, options.check_only, options.cuda), name_(name), options_(options) {
    check_.layout(name, tensor);
    check_.floating(name, tensor.dtype);
    check_.require(options.p >= 0 && options.p <= 1, "p is ", options.p, "; it must be in [0, 1]");
    check_mask_options(check_, tensor.shape, options);
    plan_.shape = tensor.shape;
    plan_.mask_shape = ops::with_shared_axes(tensor.shape, options.shared_axes);
  }

  ops::DropoutDraws draw_for(const Layout& input) {
    check_.layout("input", input);
    check_.floating("input", input.dtype);
    check_.shape("input", input.shape, plan_.shape, "the gradient's");
    ops::check_offset(check_, options_.profile, options_.offset);
    if (options_.shard) ops::check_shard(check_, *options_.shard, input.shape);
    check_.require(options_.storage_offset >= 0, "storage_offset is ", options_.storage_offset,
                   "; it must be at least 0");
    ops::DropoutDraws draws = ops::dropout_draws(input, options_);
    plan_.rule = draws.rule;
    plan_.positions = draws.positions;
    return draws;
  }

  void apply(const ConstView& input, const View& out, Pass pass) {
    check_.input(name_, input);
    check_.output("out", out);
    check_.floating("out", out.dtype);
    check_.require(out.shape == input.shape, "out has shape ", out.shape, "; it must be ",
                   input.shape, ", like ", name_);
    check_.in_place_or_disjoint("out", out, name_, input);
    plan_.values = {input, out, ops::dropout_scaling(input.dtype, options_, pass)};
  }

  void add(const DropoutAddends& addends) {
    plan::Dropout::Values& values = *plan_.values;
    if (addends.bias) values.bias = addend("bias", *addends.bias, name_, values.input.dtype);
    if (addends.residual) {
      values.residual = addend("residual", *addends.residual, "out", values.out.dtype);
    }
  }

  void read_mask(std::span<const std::uint8_t> mask) {
    check_mask(mask);
    plan_.stored = mask.data();
    plan_.positions = plan::broadcast_positions(plan_.mask_shape);
  }

  void write_mask(std::span<std::uint8_t> mask) {
    const ConstView used = check_mask(mask);
    if (const auto& values = plan_.values) {
      check_.disjoint("mask", used, name_, values->input);
      if (values->bias) check_.disjoint("mask", used, "bias", *values->bias);
      if (values->residual) check_.disjoint("mask", used, "residual", *values->residual);
    }
    plan_.mask = mask.first(used.shape[0]);
  }

  void run() const {
    if (options_.check_only) return;
    options_.cuda ? cuda::dropout(plan_, *options_.cuda) : cpu::dropout(plan_);
  }

 private:
  // `view`, broadcast to the input's shape. It must have the type of the tensor named `like`.
  ConstView addend(std::string_view name, const ConstView& view, std::string_view like,
                   DType dtype) const {
    check_.input(name, view);
    if (view.dtype != dtype) {
      check_.fail(Error::Kind::type, name, " has type ", view.dtype, "; it must be ", dtype,
                  ", like ", like);
    }
    const ConstView spread = check_.broadcast_to(name, view, plan_.shape, "the input's");
    check_.in_place_or_disjoint("out", plan_.values->out, name, spread);
    return spread;
  }

  ConstView check_mask(std::span<const std::uint8_t> mask) const {
    const std::int64_t bytes = dropout_mask_bytes(plan_.shape, options_);
    check_.require(mask.size() >= static_cast<std::size_t>(bytes), "mask has ", mask.size(),
                   " bytes; shape ", plan_.shape, " needs ", bytes);
    const ConstView used(mask.data(), {bytes});
    check_.input("mask", used);
    if (plan_.values) check_.disjoint("mask", used, "out", plan_.values->out);
    return used;
  }

  Check check_;
  std::string_view name_;
  const DropoutOptions& options_;
  plan::Dropout plan_;
};

}  // namespace

std::int64_t dropout_mask_bytes(const Dims& shape, const DropoutOptions& options) {
  check_mask_options(Check("dropout_mask_bytes"), shape, options);
  const std::int64_t bits = element_count(ops::with_shared_axes(shape, options.shared_axes));
  return math::ceil_div<std::int64_t>(bits, 8 * options.mask_padding) * options.mask_padding;
}

std::uint64_t dropout_offset_increment(const Layout& input, const DropoutOptions& options) {
  return Call("dropout_offset_increment", "input", input, options).draw_for(input).offset_increment;
}

std::uint64_t dropout_safe_increment(const Layout& input, const DropoutOptions& options) {
  return Call("dropout_safe_increment", "input", input, options).draw_for(input).safe_increment;
}

void dropout(const ConstView& input, const View& out, const DropoutOptions& options) {
  Call call("dropout", "input", input, options);
  call.draw_for(input);
  call.apply(input, out, Pass::forward);
  call.run();
}

void dropout(const ConstView& input, const View& out, std::span<std::uint8_t> mask,
             const DropoutOptions& options) {
  Call call("dropout", "input", input, options);
  call.draw_for(input);
  call.apply(input, out, Pass::forward);
  call.write_mask(mask);
  call.run();
}

void dropout_add(const ConstView& input, const DropoutAddends& addends, const View& out,
                 const DropoutOptions& options) {
  Call call("dropout_add", "input", input, options);
  call.draw_for(input);
  call.apply(input, out, Pass::forward);
  call.add(addends);
  call.run();
}

void dropout_add(const ConstView& input, const DropoutAddends& addends, const View& out,
                 std::span<std::uint8_t> mask, const DropoutOptions& options) {
  Call call("dropout_add", "input", input, options);
  call.draw_for(input);
  call.apply(input, out, Pass::forward);
  call.add(addends);
  call.write_mask(mask);
  call.run();
}

void dropout_mask(const Layout& input, std::span<std::uint8_t> mask,
                  const DropoutOptions& options) {
  Call call("dropout_mask", "input", input, options);
  call.draw_for(input);
  call.write_mask(mask);
  call.run();
}

void dropout_backward(const ConstView& grad, std::span<const std::uint8_t> mask, const View& out,
                      const DropoutOptions& options) {
  Call call("dropout_backward", "grad", grad, options);
  call.apply(grad, out, Pass::backward);
  call.read_mask(mask);
  call.run();
}

void dropout_backward(const ConstView& grad, const Layout& input, const View& out,
                      const DropoutOptions& options) {
  Call call("dropout_backward", "grad", grad, options);
  call.draw_for(input);
  call.apply(grad, out, Pass::backward);
  call.run();
}

}  // namespace samedice
