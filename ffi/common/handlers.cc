#include "common/handlers.h"

namespace jsr {
namespace {

// Takes a request's operands in order.
class Reader {
 public:
  explicit Reader(const Request& request)
      : request_(request),
        operands(request.operands, attribute<int32_t>("present"),
                 attribute<ffi::Span<const int64_t>>("segments")) {}

  template <class T>
  T attribute(const char* name) const {
    const auto value = request_.attributes.get<T>(name);
    require(value.has_value(), name, "is not among the attributes");
    return *value;
  }

  ffi::AnyBuffer result(size_t index) const {
    auto buffer = request_.results.get<ffi::AnyBuffer>(index);
    require(buffer.has_value(), "a result", "is missing");
    return **buffer;
  }

  Buffer next(const char* name) {
    const auto buffer = operands.next();
    require(buffer.has_value(), name, "is missing");
    return *buffer;
  }

  Operand positions(const Viewer& viewer, uint32_t nse) {
    const auto buffer = operands.next();
    return buffer ? viewer.index_vector(*buffer, nse, "positions") : Operand{};
  }

  Operand schedule(const Viewer& viewer, uint32_t rows) {
    return viewer.index_vector(next("the schedule"), int64_t{rows} + kClasses + 1, "the schedule");
  }

  // The `index`-th of the call's statuses.
  Status status(const Viewer& viewer, size_t index = 0) {
    const auto buffer = operands.next();
    if (!buffer) return {};
    const auto tags = attribute<ffi::Span<const int32_t>>("status_tags");
    require(index < tags.size(), "status_tags", "is too short");
    return {viewer.index_vector(*buffer, 1, "the status"), uint32_t(tags[index])};
  }

  Precision precision() const {
    return {static_cast<Algorithm>(attribute<int32_t>("algorithm")), attribute<bool>("named")};
  }

  BlockLayout block() const {
    const int32_t rows = attribute<int32_t>("block_rows"), cols = attribute<int32_t>("block_cols"),
                  width = attribute<int32_t>("width");
    require(rows > 0 && cols > 0 && width > 0, "the block layout", "is empty");
    return {uint32_t(rows), uint32_t(cols), uint32_t(width), attribute<bool>("blocks_transposed")};
  }

 private:
  const Request& request_;

 public:
  Optionals operands;
};

// An entry is a block of one.
constexpr BlockLayout kEntry{1, 1, 1, false};

void check_dtypes(Dtype left, Dtype right, Dtype sums, Dtype out) {
  require(left == right && visit_product(left, sums, [](auto, auto) {}), "the operands",
          "have dtypes that no kernel takes");
  require(can_store(sums, out), "the result", "has the wrong dtype");
}

uint32_t blocks_in(int64_t length, int64_t block) { return (length + block - 1) / block; }

int64_t values_in(uint32_t blocks, const BlockLayout& block) {
  require(blocks % block.width == 0, "the block layout", "does not fit");
  require(double(blocks) * block.rows * block.cols <= INT32_MAX, "the matrix",
          "has 2^31 values or more");
  return int64_t{blocks} * block.rows * block.cols;
}

// Reads the values, b and the epilogue's terms. The caller checks how many values there are.
Viewer view_product(Reader& in, ProductArgs& a) {
  const Buffer values = in.next("values"), b = in.next("b");
  const Buffer out = in.result(0), partials = in.result(1);
  const Viewer viewer(out, 2);
  a.batch = viewer.batch();
  a.b_transposed = in.attribute<bool>("b_transposed");
  a.out_transposed = in.attribute<bool>("out_transposed");
  a.m = extent(out, !a.out_transposed, "the result");
  a.n = extent(out, a.out_transposed, "the result");
  a.k = extent(b, !a.b_transposed, "b");
  require(!values.is_segment(), "values", "is a segment");
  a.values = viewer.vector(values, extent(values, 0, "values"), "values");
  a.b = viewer.matrix(b, a.k, a.n, a.b_transposed, "b");
  a.out = viewer.matrix(out, a.m, a.n, a.out_transposed, "the result");
  a.sums = dtype_of(partials.element_type(), "the scratch");
  a.pieces = extent(partials, 1, "the scratch");
  if (a.pieces) a.partials = viewer.matrix(partials, a.pieces, a.n, false, "the scratch");
  check_dtypes(a.values.dtype, a.b.dtype, a.sums, a.out.dtype);
  a.precision = in.precision();
  const ActivationAttrs activation{in.attribute<int32_t>("activation"), in.attribute<double>("p"),
                                   in.attribute<double>("q")};
  a.epilogue = view_epilogue(viewer, in.operands, activation, a.m, a.n, a.out_transposed, a.sums);
  a.status = in.status(viewer);
  return viewer;
}

Viewer view_spmm(Reader& in, const BlockLayout& block, SpmmArgs& a) {
  const Viewer viewer = view_product(in, a);
  const Buffer indptr = in.next("indptr"), indices = in.next("indices");
  const uint32_t rows = blocks_in(a.m, block.rows), nse = extent(indices, 0, "indices");
  a.walk = {viewer.index_vector(indptr, int64_t{rows} + 1, "indptr"),
            viewer.index_vector(indices, nse, "indices"),
            in.schedule(viewer, rows),
            in.positions(viewer, nse),
            rows,
            blocks_in(a.k, block.cols),
            nse};
  require(a.values.item_size == values_in(nse, block), "values", "has the wrong length");
  if (const auto draft = in.operands.next()) {
    a.draft = viewer.matrix(*draft, a.m, a.n, a.out_transposed, "the draft");
    require(a.draft.dtype == a.out.dtype, "the draft", "has the wrong dtype");
  }
  return viewer;
}

void view_spans(const Viewer& viewer, ffi::AnyBuffer scratch, uint32_t nse, Dots& dots) {
  dots.spans = extent(scratch, 1, "the scratch");
  if (dots.spans == 0) return;
  const Dense spans = viewer.matrix(scratch, dots.spans, nse, false, "the scratch");
  require(spans.dtype == Dtype::kF32 && dots.spans <= 65535, "the scratch", "has the wrong type");
  dots.partials = static_cast<float*>(spans.data);
}

Viewer view_sddmm(Reader& in, const BlockLayout& block, SddmmArgs& a) {
  const Buffer x = in.next("x"), y = in.next("y"), row = in.next("row"), col = in.next("col");
  const Buffer out = in.result(0);
  const Viewer viewer(out, 1);
  a.x_transposed = in.attribute<bool>("x_transposed");
  a.y_transposed = in.attribute<bool>("y_transposed");
  a.m = extent(x, !a.x_transposed, "x");
  a.k = extent(y, !a.y_transposed, "y");
  a.n = extent(x, a.x_transposed, "x");
  a.batch = viewer.batch();
  const uint32_t nse = extent(col, 0, "col");
  a.sample = {viewer.index_vector(row, nse, "row"),
              viewer.index_vector(col, nse, "col"),
              in.positions(viewer, nse),
              blocks_in(a.m, block.rows),
              blocks_in(a.k, block.cols),
              nse};
  a.status = in.status(viewer);
  a.x = viewer.matrix(x, a.m, a.n, a.x_transposed, "x");
  a.y = viewer.matrix(y, a.k, a.n, a.y_transposed, "y");
  a.out = viewer.vector(out, values_in(nse, block), "the result");
  a.sums = static_cast<Dtype>(in.attribute<int32_t>("sums"));
  check_dtypes(a.x.dtype, a.y.dtype, a.sums, a.out.dtype);
  a.precision = in.precision();
  return viewer;
}

Walk view_rows(Reader& in, const Viewer& viewer, uint32_t cols) {
  const Buffer indptr = in.next("indptr");
  return viewer.rows(indptr, in.next("indices"), cols);
}

// A GPU gets keys and sums for each entry, or nothing. The CPU gets a dense row for each worker.
void view_scratch(const Viewer& viewer, ffi::AnyBuffer keys, ffi::AnyBuffer sums, SpgemmArgs& a) {
  if (sums.element_count() == 0) return;
  require(dtype_of(sums.element_type(), "the scratch") == a.out.dtype, "the scratch",
          "has the wrong dtype");
  if (keys.element_count() > 0) {
    a.keys = viewer.matrix(keys, a.table.nse, 2, false, "the scratch");
    a.sums = viewer.matrix(sums, a.table.nse, 2, false, "the scratch");
    require(a.keys.dtype == Dtype::kI32, "the scratch", "has the wrong dtype");
  } else {
    a.workers = extent(sums, 1, "the scratch");
    a.sums = {sums.untyped_data(), extent(sums, 0, "the scratch"), 0, a.out.dtype};
    require(a.sums.item_size > a.table.cols, "the scratch", "is too small");
  }
}

}  // namespace

void view(const Request& request, SpmmArgs& a) {
  Reader in(request);
  view_spmm(in, kEntry, a);
}

void view(const Request& request, EntryTilesArgs& a) {
  Reader in(request);
  view_spmm(in, kEntry, a);
  for (const Operand& x : {a.values, a.walk.indptr, a.walk.indices, a.walk.positions})
    require(x.batch_axes == 0, "the matrix", "has batch axes");
  require(a.walk.nse > 0, "the matrix", "is empty");
}

void view(const Request& request, SddmmArgs& a) {
  Reader in(request);
  const Viewer viewer = view_sddmm(in, kEntry, a);
  // A GPU's call goes on with the walk and scratch.
  if (const auto indptr = in.operands.next()) {
    a.indptr = viewer.index_vector(*indptr, int64_t{a.m} + 1, "indptr");
    a.schedule = in.schedule(viewer, a.m);
    view_spans(viewer, in.result(1), a.sample.nse, a);
  }
}

void view(const Request& request, PairArgs& a) {
  Reader in(request);
  const Viewer viewer = view_spmm(in, kEntry, a);
  a.x = viewer.matrix(in.next("x"), a.m, a.n, false, "x");
  a.dots.out = viewer.vector(in.result(2), a.walk.nse, "the result");
  check_dtypes(a.x.dtype, a.b.dtype, a.sums, a.dots.out.dtype);
  view_spans(viewer, in.result(3), a.walk.nse, a.dots);
}

void view(const Request& request, BlockSpmmArgs& a) {
  Reader in(request);
  view_spmm(in, a.block = in.block(), a);
  a.in_tiles = in.attribute<bool>("in_tiles");
}

void view(const Request& request, BlockSddmmArgs& a) {
  Reader in(request);
  view_sddmm(in, a.block = in.block(), a);
  require(!a.block.transposed && !a.x_transposed, "x and the blocks", "must be row-major");
}

void view(const Request& request, PrunedSpmmArgs& a) {
  Reader in(request);
  const Viewer viewer = view_product(in, a);
  a.transposed = in.attribute<bool>("matrix_transposed");
  const int64_t area = int64_t{a.m} * a.k;
  require(a.width() % 16 == 0 && a.stored_rows() % 8 == 0, "a 2:4 matrix", "is not padded");
  require(a.values.item_size == area / 2, "values", "has the wrong length");
  a.marks = viewer.vector(in.next("marks"), area / 16, "marks");
  require(a.marks.dtype == Dtype::kU16, "marks", "is not uint16");
}

void view(const Request& request, DensifyArgs& a) {
  Reader in(request);
  const Buffer values = in.next("values"), out = in.result(0);
  const Viewer viewer(out, 2);
  const uint32_t rows = extent(out, 1, "the result"), cols = extent(out, 0, "the result");
  a.batch = viewer.batch();
  a.walk = view_rows(in, viewer, in.attribute<int32_t>("cols"));
  a.walk.positions = in.positions(viewer, a.walk.nse);
  a.values = viewer.vector(values, a.walk.nse, "values");
  a.out = viewer.matrix(out, rows, cols, false, "the result");
  require(a.batch.count == 1 && a.walk.rows <= rows && a.walk.cols <= cols, "the result",
          "has the wrong shape");
  check_dtypes(a.values.dtype, a.out.dtype, Dtype::kF32, a.out.dtype);
}

void view(const Request& request, SpgemmArgs& a) {
  Reader in(request);
  const Buffer out = in.result(0);
  const Viewer viewer(out, 1);
  const int32_t cols = in.attribute<int32_t>("cols");
  require(cols > 0, "cols", "is not positive");
  a.batch = viewer.batch();
  a.inner = view_rows(in, viewer, cols);
  a.outer = view_rows(in, viewer, a.inner.rows);
  a.table = view_rows(in, viewer, cols);
  require(a.outer.rows == a.table.rows && a.table.rows > 0, "indptr", "has the wrong length");
  a.table.schedule = in.schedule(viewer, a.table.rows);
  a.outer.positions = in.positions(viewer, a.outer.nse);
  a.table.positions = in.positions(viewer, a.table.nse);
  a.pulls = in.attribute<bool>("pulls");
  a.source = viewer.vector(in.next("values"), (a.pulls ? a.table : a.outer).nse, "values");
  a.inner_values = viewer.vector(in.next("values"), a.inner.nse, "values");
  a.out = viewer.vector(out, (a.pulls ? a.outer : a.table).nse, "the result");
  for (size_t i = 0; i < 3; ++i) a.statuses[i] = in.status(viewer, i);
  check_dtypes(a.source.dtype, a.inner_values.dtype, a.out.dtype, a.source.dtype);
  require(a.source.dtype == a.out.dtype, "the result", "has the wrong dtype");
  view_scratch(viewer, in.result(1), in.result(2), a);
}

}  // namespace jsr
