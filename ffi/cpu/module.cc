// The Python module of the CPU back end.
#include "common/module.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cpu/group.h"
#include "cpu/levels.h"
#include "cpu/pattern.h"

namespace nb = nanobind;

template <class T>
using Rows = nb::ndarray<T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

// group() on each row of NumPy arrays. An empty `carried` means that there are no labels.
static void group_rows(Rows<const int32_t> keys, Rows<const int32_t> labels, Rows<int32_t> offsets,
                       Rows<int32_t> order, Rows<int32_t> carried) {
  const size_t rows = keys.shape(0), count = keys.shape(1);
  const bool labelled = carried.size() > 0;
  const auto fits = [&](const auto& array, size_t length) {
    return array.shape(0) == rows && array.shape(1) == length && length > 0;
  };
  if (!fits(offsets, offsets.shape(1)) || !fits(order, count) ||
      (labelled && !(fits(carried, count) && fits(labels, count)))) {
    throw nb::value_error("the arrays' shapes disagree");
  }
  for (size_t i = 0; i < rows; ++i) {
    const auto row = [&](const auto& array) { return array.data() + i * array.shape(1); };
    jsr::cpu::group(row(keys), labelled ? row(labels) : nullptr, count, offsets.shape(1) - 1,
                    row(offsets), row(order), row(carried));
  }
}

// ungroup() on each row of NumPy arrays.
static void ungroup_rows(Rows<const int32_t> offsets, Rows<int32_t> keys) {
  const size_t bounds = offsets.shape(1), count = keys.shape(1);
  if (!bounds || offsets.shape(0) != keys.shape(0)) {
    throw nb::value_error("the arrays' shapes disagree");
  }
  for (size_t i = 0; i < keys.shape(0); ++i)
    jsr::cpu::ungroup(offsets.data() + i * bounds, bounds - 1, count, keys.data() + i * count);
}

template <class T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Compressed = std::pair<Vector<const int32_t>, Vector<const int32_t>>;

// find_pattern() on NumPy arrays. Each matrix is its indptr and its indices.
static int64_t pattern(const Compressed& a, const Compressed& b, const Compressed& c, uint32_t cols,
                       Vector<int32_t> indptr, Vector<int32_t> indices) {
  const size_t bounds = indptr.size();
  if (!bounds || !b.first.size() || a.first.size() != bounds || c.first.size() != bounds) {
    throw nb::value_error("the arrays' shapes disagree");
  }
  const auto view = [](const Compressed& m) {
    return jsr::cpu::RowsView{m.first.data(), m.second.data(), uint32_t(m.first.size() - 1),
                              uint32_t(m.second.size())};
  };
  return jsr::cpu::find_pattern(view(a), view(b), view(c), cols, indptr.data(), indices.data(),
                                indices.size());
}

NB_MODULE(_cpu, module) {
  jsr::define_targets(module);
  module.def("levels", jsr::cpu::levels);
  module.def("use_level", jsr::cpu::use_level);
  module.def("group", group_rows, nb::call_guard<nb::gil_scoped_release>());
  module.def("ungroup", ungroup_rows, nb::call_guard<nb::gil_scoped_release>());
  module.def("pattern", pattern, nb::call_guard<nb::gil_scoped_release>());
}
