// The part of the Python module that all back ends share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "common/launch_log.h"
#include "common/targets.h"

namespace jsr {

inline void define_targets(nanobind::module_& module) {
  module.def("targets", [] {
    nanobind::dict capsules;
    for (const Target& target : targets()) {
      capsules[target.name] = nanobind::capsule(reinterpret_cast<void*>(target.handler));
    }
    return capsules;
  });
  module.def("reset_launch_log", LaunchLog::reset);
}

}  // namespace jsr
