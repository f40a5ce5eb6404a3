#include <functional>
#include <string>

#include "harness.h"
#include "samedice/info.h"
#include "samedice/random.h"

namespace samedice::bench {
namespace {

using Draw = std::function<void(const View&, const RandomOptions&)>;

// The last element must be what the plain path draws for it alone.
void add_draw(const std::string& name, const Draw& draw, const Dims& shape,
              const RandomOptions& options) {
  add(name, element_count(shape), [=]() -> Work {
    const View out = output(DType::f32, shape);
    Work work = [=] { draw(out, options); };
    work();
    RandomOptions alone = options;
    if (!alone.shard) alone.shard = Shard{shape, {0, 0}};
    for (const int axis : {0, 1}) alone.shard->origin[axis] += shape[axis] - 1;
    float want = 0;
    const Isa isa = info().isa;
    set_isa(Isa::plain);
    draw({&want, {1, 1}}, alone);
    set_isa(isa);
    require(value_at(out, out.size() - 1) == want, name);
    return work;
  });
}

void add_whole(const std::string& name, const Draw& draw) {
  for (const char* profile : {"portable", "h100"}) {
    add_draw(name + "/" + profile, draw, {1, large},
             {.seed = 1, .profile = Profile::named(profile)});
    show_time(name + "/" + profile, copy_of(DType::f32, large));
  }
}

void add_shards(const std::string& name, const Draw& draw) {
  // Rows of 257 start and end inside Philox blocks.
  for (const std::int64_t width : {256, 257, 263}) {
    const std::int64_t rows = large / width;
    const std::string shard = name + "/shard, rows of " + std::to_string(width);
    add_draw(shard, draw, {rows, width},
             {.seed = 1, .shard = Shard{{rows, 4 * width}, {0, width}}});
    show_time(shard, name + "/portable");
  }
}

const bool registered = [] {
  add_whole("rand", samedice::rand);
  add_shards("rand", samedice::rand);
  add_whole("randn", randn);
  add_shards("randn", randn);
  add_whole("randint",
            [](const View& out, const auto& options) { randint(out, 0, 1000, options); });
  add_whole("bernoulli",
            [](const View& out, const auto& options) { bernoulli(out, 0.3, options); });
  return true;
}();

}  // namespace
}  // namespace samedice::bench
