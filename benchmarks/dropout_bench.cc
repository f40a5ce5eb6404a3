#include <cmath>
#include <memory>
#include <vector>

#include "harness.h"
#include "samedice/dropout.h"

namespace samedice::bench {
namespace {

constexpr double p = 0.1;

struct Case {
  DType dtype = DType::f32;
  Dims shape{large};
  const char* profile = "portable";
  bool backward = false;
  bool transposed = false;
  std::optional<Shard> shard{};
  int threads = 1;
};

void check(const ConstView& in, const ConstView& out, const std::vector<std::uint8_t>& mask,
           const std::string& name) {
  const std::int64_t width = in.shape[in.rank() - 1];
  double kept = 0;
  for (std::int64_t i = 0, count = in.size(); i < count; ++i) {
    const std::int64_t at =
        in.rank() == 1 ? i : i / width * in.strides[0] + i % width * in.strides[1];
    const bool keep = (mask[i / 8] >> i % 8 & 1) != 0;
    const double want = keep ? value_at(in, at) / (1 - p) : 0;
    require(std::abs(value_at(out, at) - want) <= std::abs(want) / 250, name);
    kept += keep ? 1 : 0;
  }
  require(std::abs(kept / static_cast<double>(in.size()) - (1 - p)) < 0.01, name);
}

std::string add_case(const std::string& variant, const Case& c) {
  std::string name = "dropout/" + variant + "/" + std::string(name_of(c.dtype)) + "/" +
                     std::to_string(element_count(c.shape)) + (c.threads == 2 ? "/2 threads" : "");
  add(
      name, element_count(c.shape),
      [=]() -> Work {
        ConstView in = input(c.dtype, c.shape);
        View out = output(c.dtype, c.shape);
        if (c.transposed) in.strides = out.strides = {1, c.shape[0]};
        const DropoutOptions options{
            .p = p, .seed = 1, .profile = Profile::named(c.profile), .shard = c.shard};
        const auto mask = std::make_shared<std::vector<std::uint8_t>>(dropout_mask_bytes(c.shape));
        dropout_mask(in, *mask, options);
        Work work = [=] { dropout(in, out, *mask, options); };
        if (c.backward) work = [=] { dropout_backward(in, *mask, out, options); };
        work();
        check(in, out, *mask, name);
        return work;
      },
      c.threads);
  return name;
}

void against_copy(const std::string& variant, const Case& c) {
  show_time(add_case(variant, c),
            copy_of(c.dtype, c.shape[0] < large - 1 && c.shape.size() == 1 ? small : large));
}

// The input serves as the bias too, and its second half as the residual.
void add_fusion(DType dtype) {
  const std::string name = "dropout_add/" + std::string(name_of(dtype));
  const Dims shape{large / 2 / 768, 768};
  add(name, element_count(shape), [=]() -> Work {
    const ConstView in = input(dtype, shape);
    const ConstView residual(static_cast<const char*>(in.data) + in.size() * size_of(dtype), in);
    const View out = output(dtype, shape);
    const DropoutAddends addends{input(dtype, {shape[1]}), residual};
    const auto mask = std::make_shared<std::vector<std::uint8_t>>(dropout_mask_bytes(shape));
    Work work = [=] { dropout_add(in, addends, out, *mask, {.p = p}); };
    work();
    for (std::int64_t i = 0; i < in.size(); i += 97) {
      const bool keep = ((*mask)[i / 8] >> i % 8 & 1) != 0;
      const double sum = value_at(in, i) + value_at(in, i % shape[1]);
      const double want = (keep ? sum / (1 - p) : 0) + value_at(residual, i);
      require(std::abs(value_at(out, i) - want) <= std::abs(want) / 250 + 1e-5, name);
    }
    return work;
  });
  show_time(name, copy_of(dtype, large));
}

const bool registered = [] {
  against_copy("portable", {});
  against_copy("portable", {.dtype = DType::bf16});
  against_copy("portable", {.dtype = DType::f16});
  against_copy("backward", {.backward = true});
  against_copy("backward", {.dtype = DType::bf16, .backward = true});
  against_copy("portable", {.shape = {small}});
  against_copy("transposed", {.shape = {5000, 5000}, .transposed = true});
  against_copy("ascend-950", {.profile = "ascend-950"});
  against_copy("h100", {.profile = "h100"});
  against_copy("h100", {.shape = {large + 1}, .profile = "h100"});
  against_copy("h100", {.shape = {large + 2}, .profile = "h100"});

  add_fusion(DType::f32);
  add_fusion(DType::bf16);

  const std::string whole = "dropout/portable/float32/" + std::to_string(large);
  const Dims block{97656, 256};
  show_time(add_case("shard", {.shape = block, .shard = Shard{{97656, 1024}, {0, 256}}}), whole);
  show_time(add_case("odd shard", {.shape = {97276, 257}, .shard = Shard{{97276, 1001}, {0, 333}}}),
            whole);
  show_time(add_case("odd shard", {.shape = {95057, 263}, .shard = Shard{{95057, 1001}, {0, 333}}}),
            whole);
  show_time(
      add_case("odd shard", {.shape = {24390, 1025}, .shard = Shard{{24390, 4001}, {0, 333}}}),
      whole);
  show_speed(add_case("portable", {.dtype = DType::bf16, .shape = {1 << 18}, .threads = 2}),
             add_case("portable", {.dtype = DType::bf16, .shape = {1 << 18}}));
  return true;
}();

}  // namespace
}  // namespace samedice::bench
