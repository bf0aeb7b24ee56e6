// The loop that applies an element-wise function to a grid.
#if defined(GRADGRAPH_SIMD_MAP_KERNEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADGRAPH_SIMD_MAP_KERNEL_INL_H
#undef GRADGRAPH_SIMD_MAP_KERNEL_INL_H
#else
#define GRADGRAPH_SIMD_MAP_KERNEL_INL_H
#endif

#include "executor/backends/cpu/kernels/grid.h"
#include "executor/backends/cpu/kernels/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {

/// In registers a bool is a lane of all ones or all zeros; in memory it is a byte.
enum class BoolOperand : std::uint8_t { none, result, first_input };

template <class T, class Body, std::size_t Arity, BoolOperand WithBool>
class MapKernel final : public Kernel {
 public:
  explicit MapKernel(const Grid& grid) : grid_(grid) {
    for (std::size_t i = 0; i < Arity; ++i) is_broadcast_[i] = grid.column_strides[i] == 0;
  }

  static KernelPtr prepare(const Grid& grid) { return std::make_unique<MapKernel>(grid); }

  void run(Pointers operands) const override { run(operands, std::make_index_sequence<Arity>()); }

 private:
  using V = Vector<T>;
  using Bits = hn::RebindToUnsigned<Tag<T>>;
  using Bytes = hn::Rebind<std::uint8_t, Tag<T>>;

  /// Loads `Count` vectors of input I. A broadcast input is replicated in all of them.
  template <std::size_t I, int Count, class Access>
  static HWY_INLINE void load(std::byte* row, bool is_broadcast, std::int64_t index, Access access,
                              V* values) {
    constexpr bool is_bool = I == 0 && WithBool == BoolOperand::first_input;
    const auto to_mask = [](auto flags) GRADGRAPH_LAMBDA {
      return hn::BitCast(Tag<T>(), hn::Sub(hn::Zero(Bits()), flags));
    };
    if (is_broadcast) {
      const V value = is_bool ? to_mask(hn::Set(Bits(), *as<std::uint8_t>(row)))
                              : hn::Set(Tag<T>(), *as<T>(row));
      HWY_UNROLL(4)
      for (int k = 0; k < Count; ++k) values[k] = value;
      return;
    }
    HWY_UNROLL(4)
    for (int k = 0; k < Count; ++k, index += lanes<T>) {
      values[k] =
          is_bool
              ? to_mask(hn::PromoteTo(Bits(), access.load(Bytes(), as<std::uint8_t>(row) + index)))
              : access.load(Tag<T>(), as<T>(row) + index);
    }
  }

  template <class Access>
  static HWY_INLINE void store(V result, std::byte* row, std::int64_t index, Access access) {
    if constexpr (WithBool == BoolOperand::result) {
      access.store(
          hn::And(hn::TruncateTo(Bytes(), hn::BitCast(Bits(), result)), hn::Set(Bytes(), 1)),
          as<std::uint8_t>(row) + index);
    } else {
      access.store(result, as<T>(row) + index);
    }
  }

  template <std::size_t... I>
  HWY_INLINE void run(Pointers operands, std::index_sequence<I...>) const {
    const bool is_broadcast[] = {is_broadcast_[I]...};
    const std::int64_t columns = grid_.columns;
    std::byte* in[] = {operands[I]...};
    std::byte* out = operands[Arity];
    for (std::int64_t remaining_rows = grid_.rows; remaining_rows > 0; --remaining_rows) {
      for_each_group<T>(columns, [&]<int Count>(std::int64_t index, auto access) GRADGRAPH_LAMBDA {
        V values[Arity][Count];
        (load<I, Count>(in[I], is_broadcast[I], index, access, values[I]), ...);
        HWY_UNROLL(4)
        for (int k = 0; k < Count; ++k)
          store(Body()(values[I][k]...), out, index + k * lanes<T>, access);
      });
      ((in[I] += grid_.row_strides[I]), ...);
      out += grid_.row_strides[Arity];
    }
  }

  Grid grid_;
  std::array<bool, Arity> is_broadcast_{};
};

}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
