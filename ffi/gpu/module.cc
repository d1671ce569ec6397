// The Python module of a GPU back end. The build names it, and lists its architectures.
#include "common/module.h"

#include "gpu/launch.h"

#define JSR_DEFINE_MODULE(name) NB_MODULE(name, module)

JSR_DEFINE_MODULE(JSR_MODULE) {
  jsr::define_targets(module);
  module.attr("architectures") = JSR_ARCHS;
  module.def("get_device", [](int ordinal) {
    const jsr::gpu::Device device = jsr::gpu::get_device(ordinal);
    return nanobind::make_tuple(device.compute_units, device.die_count);
  });
}
