// cuBLASLt and cuDNN against plain f64 loops. These tests need a GPU.
#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>
#include <future>
#include <numeric>

#include "tests/cuda/test_gpu.h"
#include "tests/support.h"

namespace gradgraph::engine::cuda {
namespace {

using std::int64_t;

/// An operand's whole buffer. An output starts as NaN, which must remain in the gaps of a view.
struct Operand {
  DType dtype;
  Numbers values;
  bool is_output = false;
};

Numbers to_numbers(const Tensor& tensor) { return tensor.cast(DType::f64).to_vector<double>(); }

Operand make_input(DType dtype, int64_t count, std::uint64_t seed) {
  return {dtype, to_numbers(make_random_tensor({count}, seed, dtype))};
}

Operand make_output(DType dtype, int64_t count) {
  return {dtype, Numbers(count, not_a_number), true};
}

int64_t get_index(const View& view, const Sizes& indices) {
  int64_t index = 0;
  for (int axis = 0; axis < view.rank(); ++axis) index += indices[axis] * view.strides[axis];
  return index;
}

/// The number of elements from the view's first to its last.
int64_t get_extent(const View& view) {
  Sizes last = view.shape;
  for (int64_t& index : last) --index;
  return get_index(view, last) + 1;
}

template <class Action>
void for_each_index(const Sizes& shape, const Action& action) {
  Sizes indices(shape.size(), 0);
  for (int64_t remaining = product(shape); remaining > 0; --remaining) {
    action(indices);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (++indices[axis] < shape[axis]) break;
      indices[axis] = 0;
    }
  }
}

/// Rounding to TF32 would give errors of about 3e-4.
double get_tolerance(DType dtype) {
  if (dtype == DType::bf16) return 1e-2;
  return dtype == DType::f32 ? 2e-5 : 1e-13;
}

/// Runs `call` directly and from a CUDA graph, and checks that every run gives the same bits. The
/// operands are `offset_bytes` past an aligned address. Returns the outputs.
std::vector<Tensor> run_call(Gpu& gpu, const std::optional<LibraryCall>& call,
                             const std::vector<Operand>& operands, int offset_bytes = 0) {
  if (!call) throw std::runtime_error("no library takes the case");
  const auto stream = gpu.create_stream();
  std::vector<std::shared_ptr<std::byte>> buffers;
  std::vector<std::byte*> addresses;
  std::vector<Tensor> initial_values;
  for (const Operand& operand : operands) {
    const auto count = operand.values.size();
    initial_values.push_back(
        f64(operand.is_output ? Numbers(count, not_a_number) : operand.values).cast(operand.dtype));
    buffers.push_back(gpu.allocate(initial_values.back().byte_count() + offset_bytes));
    addresses.push_back(buffers.back().get() + offset_bytes);
  }
  buffers.push_back(upload_values(gpu, std::vector(call->workspace_bytes, std::byte{0xff})));
  addresses.push_back(buffers.back().get());

  const auto enqueue = [&] { call->operation->enqueue(*stream, addresses); };
  const auto graph = stream->capture([&] {
    stream->fork_and_join(2, [&](int i) {
      if (i == 0) enqueue();
    });
  });
  std::vector<Tensor> first_outputs;
  for (int run = 0; run < 4; ++run) {
    for (std::size_t i = 0; i < operands.size(); ++i)
      stream->copy(addresses[i], initial_values[i].data(), initial_values[i].byte_count());
    run % 2 == 0 ? graph->enqueue(*stream, {}) : enqueue();
    std::size_t output_index = 0;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!operands[i].is_output) continue;
      Tensor output = initial_values[i].clone();
      stream->copy(output.mutable_data(), addresses[i], output.byte_count());
      stream->synchronize();
      if (run == 0) first_outputs.push_back(output);
      if (std::memcmp(output.data(), first_outputs[output_index++].data(), output.byte_count()) !=
          0)
        throw std::runtime_error("two runs gave different bits");
    }
  }
  return first_outputs;
}

/// Compares with the `values` of the operands that are outputs.
void check_outputs(const std::vector<Tensor>& outputs, const std::vector<Operand>& operands) {
  auto output = outputs.begin();
  for (const Operand& operand : operands) {
    if (!operand.is_output) continue;
    INFO("operand " << &operand - operands.data());
    check_close(output++->cast(DType::f64), f64(operand.values),
                {.relative = 0, .fraction_of_max = get_tolerance(operand.dtype)});
  }
}

/// The inner axis has `padding` unused elements.
View make_matrices(DType dtype, const Sizes& shape, bool is_transposed, int64_t padding) {
  const Sizes order = is_transposed ? Sizes{0, 2, 1} : Sizes{0, 1, 2};
  const int64_t inner = shape[order[2]];
  return View::dense(-1, dtype, {shape[0], shape[order[1]], inner + padding})
      .sliced(2, 0, inner)
      .transposed(order);
}

void check_matmul(Gpu& gpu, const MatmulSpec& spec) {
  std::vector<Operand> operands = {make_input(spec.a.dtype, get_extent(spec.a), 1),
                                   make_input(spec.b.dtype, get_extent(spec.b), 2)};
  if (spec.has_bias) operands.push_back(make_input(spec.c.dtype, spec.c.shape[2], 3));
  operands.push_back(make_output(spec.c.dtype, get_extent(spec.c)));
  for_each_index(spec.c.shape, [&](const Sizes& at) {
    double sum = spec.has_bias ? operands[2].values[at[2]] : 0;
    const double* a = &operands[0].values[get_index(spec.a, {at[0], at[1], 0})];
    const double* b = &operands[1].values[get_index(spec.b, {at[0], 0, at[2]})];
    for (int64_t k = 0; k < spec.a.shape[2]; ++k)
      sum += a[k * spec.a.strides[2]] * b[k * spec.b.strides[1]];
    operands.back().values[get_index(spec.c, at)] = sum;
  });
  check_outputs(run_call(gpu, gpu.prepare_matmul(spec), operands, spec.alignment_bytes), operands);
}

TEST_CASE("cuBLASLt multiplies in every transposition, batch and dtype", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = require_real_gpu();
  const auto [dtype, result_dtype] =
      GENERATE(std::pair{DType::f32, DType::f32}, std::pair{DType::f64, DType::f64},
               std::pair{DType::bf16, DType::bf16}, std::pair{DType::bf16, DType::f32});
  struct Case {
    int64_t batch, rows, depth, columns, padding = 0;
    bool is_b_shared = false, is_unaligned = false;
  };
  const Case size = GENERATE(Case{1, 64, 48, 32}, Case{3, 17, 5, 9, 2}, Case{4, 16, 24, 8, 8, true},
                             Case{1, 1, 33, 7}, Case{2, 7, 1, 5}, Case{1, 9, 40, 1},
                             Case{1, 16, 8192, 8}, Case{1, 32, 32, 32, 0, false, true});
  const bool is_a_transposed = GENERATE(false, true);
  const bool is_b_transposed = GENERATE(false, true);
  const bool has_bias = GENERATE(false, true);
  CAPTURE(to_string(dtype), to_string(result_dtype), size.depth, is_a_transposed, is_b_transposed,
          has_bias);
  check_matmul(
      *gpu,
      {.a =
           make_matrices(dtype, {size.batch, size.rows, size.depth}, is_a_transposed, size.padding),
       .b = make_matrices(dtype, {size.is_b_shared ? 1 : size.batch, size.depth, size.columns},
                          is_b_transposed, size.padding)
                .broadcast({size.batch, size.depth, size.columns}),
       .c = make_matrices(result_dtype, {size.batch, size.rows, size.columns}, false, size.padding),
       .has_bias = has_bias,
       .alignment_bytes = size.is_unaligned ? static_cast<int>(size_of(result_dtype)) : 256});
}

WindowAxis make_axis(int64_t input, int64_t size, int64_t stride, int64_t dilation,
                     int64_t pad_before, int64_t pad_after) {
  const int64_t output = (input + pad_before + pad_after - (size - 1) * dilation - 1) / stride + 1;
  return {input, output, size, stride, dilation, pad_before, pad_after};
}

/// The operands of `spec.pass`, with the expected result in the last.
std::vector<Operand> compute_convolution(const ConvolutionSpec& spec) {
  const int64_t group_inputs = spec.input_channels / spec.groups;
  const int64_t group_outputs = spec.output_channels / spec.groups;
  Sizes inputs, outputs, taps;
  for (const WindowAxis& axis : spec.axes) {
    inputs.push_back(axis.input);
    outputs.push_back(axis.output);
    taps.push_back(axis.size);
  }
  const std::array tensors = {
      make_input(spec.dtype, spec.batch * product(inputs) * spec.input_channels, 1),
      make_input(spec.dtype, spec.output_channels * product(taps) * group_inputs, 2),
      make_input(spec.dtype, spec.batch * product(outputs) * spec.output_channels, 3)};
  constexpr std::array<std::array<int, 3>, 3> orders = {{{0, 1, 2}, {2, 1, 0}, {0, 2, 1}}};
  const auto [a, b, result] = orders.at(static_cast<std::size_t>(spec.pass));
  Numbers sums(tensors[result].values.size(), 0);
  // Each pass sums over the same triples of input, weight and output element.
  for (int64_t image = 0; image < spec.batch; ++image) {
    for_each_index(outputs, [&](const Sizes& at) {
      for_each_index(taps, [&](const Sizes& tap) {
        int64_t input = image, output = image, weight = 0;
        for (std::size_t i = 0; i < spec.axes.size(); ++i) {
          const int64_t index = spec.axes[i].input_index(at[i], tap[i]);
          if (index < 0 || index >= inputs[i]) return;
          input = input * inputs[i] + index;
          output = output * outputs[i] + at[i];
          weight = weight * taps[i] + tap[i];
        }
        for (int64_t k = 0; k < spec.output_channels; ++k) {
          for (int64_t c = 0; c < group_inputs; ++c) {
            const std::array index = {
                input * spec.input_channels + k / group_outputs * group_inputs + c,
                (k * product(taps) + weight) * group_inputs + c, output * spec.output_channels + k};
            sums[index[result]] += tensors[a].values[index[a]] * tensors[b].values[index[b]];
          }
        }
      });
    });
  }
  return {tensors[a], tensors[b], {spec.dtype, sums, true}};
}

TEST_CASE("cuDNN convolves in all three passes", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = require_real_gpu();
  const DType dtype = GENERATE(DType::f32, DType::bf16, DType::f64);
  const auto pass = GENERATE(ConvolutionPass::forward, ConvolutionPass::input_gradient,
                             ConvolutionPass::weight_gradient);
  const WindowAxis same = make_axis(12, 3, 1, 1, 1, 1);
  const WindowAxis strided = make_axis(12, 3, 2, 1, 1, 1);
  const WindowAxis pointwise = make_axis(12, 1, 2, 1, 0, 0);
  const WindowAxis dilated = make_axis(11, 3, 1, 2, 0, 0);
  const WindowAxis asymmetric = make_axis(8, 3, 2, 1, 0, 1);
  const std::vector<ConvolutionSpec> specs = {
      {pass, dtype, 4, 16, 32, 1, {same, same}},
      {pass, dtype, 2, 3, 16, 1, {same, same}},
      {pass, dtype, 2, 1, 8, 1, {same, same}},
      {pass, dtype, 2, 16, 32, 1, {strided, strided}},
      {pass, dtype, 2, 16, 32, 1, {pointwise, pointwise}},
      {pass, dtype, 2, 5, 7, 1, {dilated, strided}},
      {pass, dtype, 2, 16, 32, 2, {same, strided}},
      {pass, dtype, 2, 8, 8, 8, {same, same}},
      {pass, dtype, 2, 8, 8, 1, {asymmetric, make_axis(9, 3, 1, 1, 2, 0)}},
      {pass, dtype, 3, 8, 16, 1, {strided}},
      {pass, dtype, 1, 8, 8, 1, {strided, same, dilated}}};
  const int index = GENERATE(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10);
  CAPTURE(to_string(dtype), pass, index);
  const std::vector<Operand> operands = compute_convolution(specs[index]);
  // Nothing holds the first plan afterwards, so the second comes from the disk cache.
  const auto outputs = run_call(*gpu, gpu->prepare_convolution(specs[index]), operands);
  check_outputs(outputs, operands);
  check_close(run_call(*gpu, gpu->prepare_convolution(specs[index]), operands)[0], outputs[0],
              {.relative = 0});
}

TEST_CASE("threads convolve concurrently", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = require_real_gpu();
  const WindowAxis axis = make_axis(10, 3, 1, 1, 1, 1);
  const ConvolutionSpec spec{ConvolutionPass::forward, DType::f32, 2, 8, 8, 2, {axis, axis}};
  const std::vector<Operand> operands = compute_convolution(spec);
  std::array<std::future<std::vector<Tensor>>, 4> results;
  for (auto& result : results)
    result = std::async(std::launch::async,
                        [&] { return run_call(*gpu, gpu->prepare_convolution(spec), operands); });
  for (auto& result : results) check_outputs(result.get(), operands);
}

/// Query, key, value, output, output gradient, statistics and the three gradients.
std::vector<Operand> compute_attention(const AttentionSpec& spec) {
  const std::vector<View>& views = spec.views;
  const auto [batch, query_count, heads] =
      std::tuple(views[0].shape[0], views[0].shape[1], views[0].shape[2]);
  std::vector<Operand> operands;
  for (std::size_t i = 0; i < views.size(); ++i) {
    const bool is_input = i < 3 || i == 4;
    operands.push_back(is_input ? make_input(DType::bf16, get_extent(views[i]), i)
                                : make_output(DType::bf16, get_extent(views[i])));
    if (!is_input)
      for_each_index(views[i].shape,
                     [&](const Sizes& at) { operands[i].values[get_index(views[i], at)] = 0; });
  }
  enum : std::uint8_t { query, key, value, output, d_output, d_query, d_key, d_value };
  Operand statistics{DType::f32, {}, true};
  for_each_index({batch, heads, query_count}, [&](const Sizes& at) {
    const auto get_row = [&](int view, int64_t time) {
      return std::span(&operands[view].values[get_index(views[view], {at[0], time, at[1], 0})],
                       views[view].shape[3]);
    };
    const auto dot = [](std::span<double> a, std::span<double> b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    const auto add_scaled = [](std::span<double> sum, double factor, std::span<double> row) {
      for (std::size_t d = 0; d < sum.size(); ++d) sum[d] += factor * row[d];
    };
    const int64_t i = at[2];
    Numbers weights(std::min(views[key].shape[1], spec.is_causal ? i + 1 : views[key].shape[1]));
    double sum = 0;
    for (std::size_t j = 0; j < weights.size(); ++j)
      sum += weights[j] = std::exp(spec.scale * dot(get_row(query, i), get_row(key, j)));
    statistics.values.push_back(std::log(sum));
    for (std::size_t j = 0; j < weights.size(); ++j)
      add_scaled(get_row(output, i), weights[j] / sum, get_row(value, j));
    const double mean = dot(get_row(d_output, i), get_row(output, i));
    for (std::size_t j = 0; j < weights.size(); ++j) {
      const double d_score =
          spec.scale * weights[j] / sum * (dot(get_row(d_output, i), get_row(value, j)) - mean);
      add_scaled(get_row(d_query, i), d_score, get_row(key, j));
      add_scaled(get_row(d_key, j), d_score, get_row(query, i));
      add_scaled(get_row(d_value, j), weights[j] / sum, get_row(d_output, i));
    }
  });
  operands.insert(operands.begin() + d_query, statistics);
  return operands;
}

TEST_CASE("cuDNN computes attention and its gradient", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = require_real_gpu();
  struct Case {
    int64_t batch, query_count, key_count, heads, depth;
    bool is_causal, is_packed;
  };
  const Case size =
      GENERATE(Case{2, 512, 512, 3, 64, true, true}, Case{1, 37, 91, 1, 32, false, false},
               Case{2, 70, 50, 2, 40, true, false});
  CAPTURE(size.query_count);
  // A packed view is a third of one buffer for query, key and value.
  const auto make_view = [&](int64_t time, bool is_packed) {
    return View::dense(-1, DType::bf16,
                       {size.batch, time, is_packed ? 3 : 1, size.heads, size.depth})
        .selected(2, 0);
  };
  const View query = make_view(size.query_count, size.is_packed);
  const View key = make_view(size.key_count, size.is_packed);
  const View output = make_view(size.query_count, false);
  const View heads_first =
      View::dense(-1, DType::bf16, {size.batch, size.heads, size.query_count, size.depth})
          .transposed({0, 2, 1, 3});
  const AttentionSpec gradient{
      true, size.is_causal, 0.3, {query, key, key, output, heads_first, query, key, key}};
  const AttentionSpec forward{false, size.is_causal, 0.3, {query, key, key, output}};

  std::vector<Operand> all = compute_attention(gradient);
  const std::vector<Operand> forward_operands = {all[0], all[1], all[2], all[3], all[5]};
  all[3].is_output = all[5].is_output = false;
  // The second plan comes from the disk cache.
  for (int repeat = 0; repeat < 2; ++repeat) {
    check_outputs(run_call(*gpu, gpu->prepare_attention(forward), forward_operands),
                  forward_operands);
    check_outputs(run_call(*gpu, gpu->prepare_attention(gradient), all), all);
  }
}

TEST_CASE("the libraries decline what they do not support", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = require_real_gpu();
  const View matrix = View::dense(-1, DType::f32, {1, 8, 8});
  CHECK_FALSE(gpu->prepare_matmul({matrix.sliced(1, 0, 1).broadcast({1, 8, 8}), matrix, matrix}));
  for (const int64_t depth : {12, 1024}) {
    const View view = View::dense(-1, DType::bf16, {1, 16, 2, depth});
    CHECK_FALSE(gpu->prepare_attention({.views = {view, view, view, view}}));
  }
}

}  // namespace
}  // namespace gradgraph::engine::cuda
