#include "common/buffers.h"

namespace jsr {

Dtype dtype_of(ffi::DataType type, const char* name) {
  static constexpr std::pair<ffi::DataType, Dtype> kKnown[] = {
      {ffi::F32, Dtype::kF32}, {ffi::BF16, Dtype::kBF16}, {ffi::F16, Dtype::kF16},
      {ffi::F64, Dtype::kF64}, {ffi::C64, Dtype::kC64},   {ffi::C128, Dtype::kC128},
      {ffi::S8, Dtype::kI8},   {ffi::S32, Dtype::kI32},   {ffi::U16, Dtype::kU16}};
  for (const auto& [theirs, ours] : kKnown) {
    if (type == theirs) return ours;
  }
  throw std::invalid_argument(std::string(name) + " has a dtype that no kernel takes");
}

bool can_store(Dtype sums, Dtype stored) {
  bool can = false;
  visit_product(sums, sums, [&](auto, auto a) {
    visit_stored<typename decltype(a)::type>(
        stored, [&](auto t) { can = stored == kDtype<typename decltype(t)::type>; });
  });
  return can;
}

uint32_t extent(const Buffer& buffer, size_t back, const char* name) {
  const auto dims = buffer.dimensions();
  require(dims.size() > back, name, "has too few axes");
  const int64_t length =
      back == 0 && buffer.is_segment() ? buffer.length : dims[dims.size() - 1 - back];
  require(length <= INT32_MAX, name, "has an axis of 2^31 or more");
  return length;
}

Viewer::Viewer(ffi::AnyBuffer result, size_t item_rank) {
  const auto dims = result.dimensions();
  require(dims.size() >= item_rank, "the result", "has too few axes");
  require(result.element_count() > 0, "the result", "is empty");
  shape_ = {dims.begin(), dims.size() - item_rank};
  int64_t count = 1;
  for (size_t axis = shape_.size(); axis-- > 0;) {
    if (shape_[axis] == 1) continue;
    require(batch_.rank < Batch::kMaxRank, "the result", "has more than 8 batch axes");
    batch_.size[batch_.rank++] = shape_[axis];
    count *= shape_[axis];
  }
  require(count <= INT32_MAX, "the result", "has a batch of 2^31 or more");
  batch_.count = count;
}

Operand Viewer::operand(const Buffer& buffer, size_t item_rank, const char* name) const {
  const auto dims = buffer.dimensions();
  require(dims.size() == shape_.size() + item_rank, name, "has the wrong rank");
  Operand view{buffer.untyped_data(), 1, 0, dtype_of(buffer.element_type(), name)};
  for (size_t axis = shape_.size(); axis < dims.size(); ++axis) view.item_size *= dims[axis];
  require(view.item_size > 0, name, "is empty");
  int bit = 0;
  for (size_t axis = shape_.size(); axis-- > 0;) {
    require(dims[axis] == 1 || dims[axis] == shape_[axis], name, "has the wrong batch shape");
    if (shape_[axis] > 1) view.batch_axes |= uint32_t{dims[axis] > 1} << bit++;
  }
  return view;
}

Operand Viewer::vector(const Buffer& buffer, int64_t length, const char* name) const {
  Operand view = operand(buffer, 1, name);
  require((buffer.is_segment() ? buffer.length : view.item_size) == length, name,
          "has the wrong length");
  require(length > 0 && buffer.start >= 0 && buffer.start <= view.item_size - length, name,
          "is empty or lies outside its buffer");
  // item_size stays the distance between items.
  view.data = static_cast<char*>(view.data) + buffer.start * byte_size(view.dtype);
  return view;
}

Operand Viewer::index_vector(const Buffer& buffer, int64_t length, const char* name) const {
  require(buffer.element_type() == ffi::S32, name, "is not int32");
  return vector(buffer, length, name);
}

Dense Viewer::matrix(const Buffer& buffer, int64_t rows, int64_t cols, bool transposed,
                     const char* name, bool may_broadcast) const {
  require(!buffer.is_segment(), name, "is a segment");
  const Operand view = operand(buffer, 2, name);
  const int64_t own_rows = extent(buffer, !transposed, name);
  const int64_t own_cols = extent(buffer, transposed, name);
  require((own_rows == rows || (may_broadcast && own_rows == 1)) &&
              (own_cols == cols || (may_broadcast && own_cols == 1)),
          name, "has the wrong shape");
  const int64_t row_stride = own_rows < rows ? 0 : transposed ? 1 : own_cols;
  const int64_t col_stride = own_cols < cols ? 0 : transposed && cols > 1 ? own_rows : 1;
  return {view, row_stride, col_stride};
}

Walk Viewer::rows(const Buffer& indptr, const Buffer& indices, uint32_t cols) const {
  const uint32_t bounds = extent(indptr, 0, "indptr"), nse = extent(indices, 0, "indices");
  return {index_vector(indptr, bounds, "indptr"),
          index_vector(indices, nse, "indices"),
          {},
          {},
          bounds - 1,
          cols,
          nse};
}

std::optional<Buffer> Optionals::next() {
  const bool here = present_ & 1;
  present_ >>= 1;
  if (!here) return std::nullopt;
  auto buffer = buffers_.get<ffi::AnyBuffer>(taken_++);
  require(buffer.has_value() && 2 * taken_ <= segments_.size(), "an operand", "is missing");
  return Buffer(*buffer, segments_[2 * taken_ - 2], segments_[2 * taken_ - 1]);
}

Epilogue view_epilogue(const Viewer& viewer, Optionals& terms, ActivationAttrs activation,
                       int64_t rows, int64_t cols, bool transposed, Dtype sums) {
  Epilogue e{};
  e.activation = static_cast<Activation>(activation.code);
  e.p = activation.p;
  e.q = activation.q;
  e.active = e.activation != Activation::kNone;
  const auto term = [&](const char* name, bool may_be_narrow) {
    const auto buffer = terms.next();
    if (!buffer) return Dense{};
    const Dense view = viewer.matrix(*buffer, rows, cols, transposed, name, true);
    require(may_be_narrow ? can_store(sums, view.dtype) : view.dtype == sums, name,
            "has the wrong dtype");
    e.active = true;
    return view;
  };
  e.alpha = term("alpha", false);
  e.beta = term("beta", false);
  e.c = term("c", true);
  e.bias = term("bias", true);
  e.gate = term("gate_residual", true);
  return e;
}

}  // namespace jsr
