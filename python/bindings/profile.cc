#include "profile.h"

#include <nanobind/stl/string.h>

namespace samedice::python {
namespace {

const char* family_name(Profile::Family family) {
  switch (family) {
    case Profile::Family::cuda:
      return "cuda";
    case Profile::Family::ascend:
      return "ascend";
    default:
      return "portable";
  }
}

}  // namespace

Profile to_profile(std::string_view name) {
  return name == "portable" ? Profile() : Profile::named(name);
}

std::optional<Shard> to_shard(const OptionalInts& global_shape, const OptionalInts& origin) {
  if (!global_shape || !origin) return std::nullopt;
  return Shard{to_dims("shard.global_shape", *global_shape), to_dims("shard.origin", *origin)};
}

void bind_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def_static("named", to_profile, nb::arg("name"))
      .def_static("cuda", &Profile::cuda, nb::arg("sm_count"), nb::arg("threads_per_sm"),
                  nb::arg("torch_version"))
      .def_static("names", &Profile::names)
      .def_static("capability_of", &Profile::capability_of, nb::arg("name"))
      .def_prop_ro("name", &Profile::name)
      .def_prop_ro("family", [](const Profile& profile) { return family_name(profile.family()); })
      .def_prop_ro("sm_count", &Profile::sm_count)
      .def_prop_ro("threads_per_sm", &Profile::threads_per_sm);
}

}  // namespace samedice::python
