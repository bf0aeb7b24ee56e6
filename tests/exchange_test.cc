// The optional headers for Eigen and DLPack.

#include <gradgraph/dlpack.h>
#include <gradgraph/eigen.h>

#include <array>

#include "support.h"

namespace {

using gg::ErrorCode;

TEST_CASE("an Eigen matrix keeps its element order in a tensor") {
  Eigen::MatrixXd columns(2, 3);
  columns << 1, 2, 3, 4, 5, 6;
  const gg::RowMajorMatrix<float> rows = columns.cast<float>();
  const Tensor expected = f64({1, 2, 3, 4, 5, 6}, {{2, 3}});
  check_close(gg::from_eigen(columns), expected);
  check_close(gg::from_eigen(rows), expected);
  CHECK(gg::from_eigen(rows).dtype() == DType::f32);
  check_close(gg::from_eigen(columns.transpose()), f64({1, 4, 2, 5, 3, 6}, {{3, 2}}));
  check_close(gg::from_eigen(columns.block(0, 1, 2, 2)), f64({2, 3, 5, 6}, {{2, 2}}));
  check_close(gg::from_eigen(columns.row(1)), f64({4, 5, 6}));
  check_close(gg::from_eigen(rows.col(2).array() + 1), f64({4, 7}));
  check_close(gg::from_eigen(columns * columns.transpose()), f64({14, 32, 32, 77}, {{2, 2}}));

  CHECK(gg::to_eigen(expected.cast(DType::i32)) == columns);
  CHECK(gg::to_eigen<Eigen::Matrix<float, 2, 3>>(expected) == rows);
  CHECK(gg::to_eigen<Eigen::ArrayXXd>(expected)(1, 0) == 4);
  CHECK(gg::to_eigen<Eigen::VectorXd>(expected[1]) == Eigen::Vector3d(4, 5, 6));
  CHECK(gg::to_eigen<Eigen::RowVector3d>(expected[1]) == columns.row(1));
  check_error(ErrorCode::shape_mismatch, {"f64[2, 3]", "[3, 3]"},
              [&] { gg::to_eigen<Eigen::Matrix3d>(expected); });
  check_error(ErrorCode::shape_mismatch, {"[?, 1]"},
              [&] { gg::to_eigen<Eigen::VectorXd>(expected); });
  check_error(ErrorCode::shape_mismatch, {"rank 2"},
              [&] { gg::to_eigen(Tensor::ones({1, 2, 3})); });
}

TEST_CASE("Eigen views and borrowed matrices share their elements") {
  Tensor tensor = f32({1, 2, 3, 4, 5, 6}, {{2, 3}});
  gg::as_mutable_eigen<float>(tensor)(1, 0) = 9;
  CHECK(tensor.at(1, 0) == 9);
  CHECK(gg::as_eigen<float>(tensor).data() == tensor.data());
  CHECK(gg::as_eigen<float>(tensor)(0, 2) == 3);
  check_error(ErrorCode::dtype_mismatch, {"f32"}, [&] { gg::as_eigen<double>(tensor); });

  auto matrix = gg::to_eigen<gg::RowMajorMatrix<float>>(tensor);
  CHECK(gg::borrow_eigen(matrix).mutable_data() == matrix.data());
  CHECK_FALSE(gg::borrow_eigen(std::as_const(matrix)).is_writable());
  check_close(gg::borrow_eigen(matrix), tensor);
  auto block = matrix.leftCols(2);
  check_error(ErrorCode::invalid_argument, {"contiguous"}, [&] { gg::borrow_eigen(block); });
}

/// Another library's array of the floats 0 to 11, which counts the calls of its deleter.
struct Producer {
  DLManagedTensorVersioned* export_view(gg::Integers view_sizes, gg::Integers view_strides,
                                        std::uint64_t first_index = 0) {
    sizes = std::move(view_sizes);
    strides = std::move(view_strides);
    managed = {
        .version = {1, 0},
        .manager_ctx = &delete_count,
        .deleter = [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
        .flags = 0,
        .dl_tensor = {values.data(),
                      {kDLCPU, 0},
                      static_cast<std::int32_t>(sizes.size()),
                      {kDLFloat, 32, 1},
                      sizes.data(),
                      strides.empty() ? nullptr : strides.data(),
                      first_index * sizeof(float)}};
    return &managed;
  }

  std::array<float, 12> values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  gg::Integers sizes;
  gg::Integers strides;
  DLManagedTensorVersioned managed{};  // NOLINT(bugprone-invalid-enum-default-initialization)
  int delete_count = 0;
};

TEST_CASE("an imported DLPack tensor is shared, and deleted once after its last view") {
  Producer producer;
  Tensor row = gg::from_dlpack(producer.export_view({2, 1, 3}, {3, 77, 1}, 2))[1];
  CHECK(row.mutable_data() == &producer.values[5]);
  CHECK(producer.delete_count == 0);
  row = {};
  CHECK(producer.delete_count == 1);

  producer.export_view({2, 3}, {})->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  const Tensor read_only = gg::from_dlpack(&producer.managed);
  CHECK(read_only.data() == producer.values.data());
  CHECK_FALSE(read_only.is_writable());
}

TEST_CASE("a DLPack tensor with other strides is copied in row-major order") {
  Producer producer;
  check_close(gg::from_dlpack(producer.export_view({3, 2}, {1, 3})),
              f64({0, 3, 1, 4, 2, 5}, {{3, 2}}));
  check_close(gg::from_dlpack(producer.export_view({2, 2}, {-4, 1}, 8)),
              f64({8, 9, 4, 5}, {{2, 2}}));
  check_close(gg::from_dlpack(producer.export_view({3}, {0}, 7)), f64({7, 7, 7}));
  producer.export_view({2}, {2})->dl_tensor.dtype = {kDLComplex, 64, 1};
  check_close(gg::from_dlpack(&producer.managed), f64({0, 1, 4, 5}, {{2, 2}}));
  CHECK(producer.delete_count == 4);
}

TEST_CASE("a DLPack tensor that cannot be imported is an error, and is still deleted") {
  Producer producer;
  const auto import_view = [&] { gg::from_dlpack(&producer.managed); };
  producer.export_view({2}, {1})->version.major = 2;
  check_error(ErrorCode::invalid_argument, {"major version is 2"}, import_view);
  producer.export_view({2}, {1})->dl_tensor.device = {kDLCUDA, 0};
  check_error(ErrorCode::invalid_argument, {"host memory"}, import_view);
  producer.export_view({2}, {1})->dl_tensor.dtype.lanes = 4;
  check_error(ErrorCode::dtype_mismatch, {"4 lanes"}, import_view);
  producer.export_view({-1}, {1});
  check_error(ErrorCode::shape_mismatch, {"size -1"}, import_view);
  CHECK(producer.delete_count == 4);
}

TEST_CASE("an exported DLPack tensor keeps the elements alive until its deleter runs") {
  auto memory = std::make_shared<const std::array<std::int16_t, 6>>();
  const std::weak_ptr<const void> observer = memory;
  const void* const data = memory->data();
  DLManagedTensorVersioned* const managed =
      gg::to_dlpack(Tensor::from_memory(data, {DType::i16, {2, 3}}, std::move(memory)));
  const DLTensor& exported = managed->dl_tensor;
  CHECK(managed->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  CHECK(exported.data == data);
  CHECK((exported.dtype.code == kDLInt && exported.dtype.bits == 16));
  CHECK(gg::Integers(exported.shape, exported.shape + exported.ndim) == gg::Integers{2, 3});
  CHECK(gg::Integers(exported.strides, exported.strides + exported.ndim) == gg::Integers{3, 1});
  CHECK_FALSE(observer.expired());
  check_error(ErrorCode::invalid_argument, {"read-only"},
              [&] { static_cast<void>(gg::to_legacy_dlpack(gg::from_dlpack(managed))); });
  CHECK(observer.expired());
}

TEST_CASE("every dtype and rank survives a round trip through DLPack") {
  for (const gg::DTypeTraits& traits : gg::dtype_traits) {
    for (const gg::Shape& shape : {gg::Shape{}, gg::Shape{2, 3}, gg::Shape{0, 3}}) {
      const Tensor tensor = Tensor::ones(shape, traits.dtype);
      for (const Tensor& imported : {gg::from_dlpack(gg::to_dlpack(tensor)),
                                     gg::from_dlpack(gg::to_legacy_dlpack(tensor))}) {
        CHECK(imported.type() == tensor.type());
        CHECK(imported.overlaps(tensor) == (tensor.element_count() > 0));
      }
    }
  }
}

}  // namespace
