// ND4J's names and argument orders. What they build is timed under our own names.

#include "references.h"

namespace references {
namespace {

using Arguments = OpArguments;
const Sample matrix = make_floats({2, 3});
const Sample cube = make_floats({2, 3, 4});
const Sample probabilities = make_floats({2, 3}, {}, 0.1, 0.9);

Variable call_with_constant(const char* op, const Variable& x, const Tensor& constant,
                            const Arguments& arguments = {}) {
  DynamicCustomOp call(op);
  call.inputs = {x, constant};
  call.arguments = arguments;
  return call.add_to_graph()[0];
}

References get_transform_references() {
  References all{
      {"relu", {matrix}, "a.clamp(min=0.5)", Arguments{.floats = {0.5}}},
      {"pow", {probabilities}, "a ** 2.5", Arguments{.floats = {2.5}}},
      {"clipbyvalue", {matrix}, "a.clamp(-1, 1)", Arguments{.floats = {-1, 1}}},
      {"stabilize",
       {matrix},
       "a.clamp(-3.79297773665 / 4, 3.79297773665 / 4)",
       Arguments{.floats = {4}}},
      {"gelu", {matrix}, "a * (1.702 * a).sigmoid()"},
      {"precise_gelu",
       {matrix},
       "a / 2 * (1 + ((2 / T.pi) ** 0.5 * (a + (0.044715 * a) ** 3)).tanh())"},
      {"remainder_scalar", {cube}, "a - 0.75 * (a / 0.75).round()", Arguments{.floats = {-0.75}}},
      {"prelu", {cube, make_floats({3})}, "F.prelu(a, b)", Arguments{{2}}},
      {"maxout", {cube}, "a.unflatten(2, (2, 2)).amax(3)"},
      {"sigmoidderivative", {matrix}, "differentiate(T.sigmoid, a)"},
      {"tanhderivative", {matrix, matrix}, "differentiate(T.tanh, a) * b"},
      {"hardtanhderivative", {matrix}, "differentiate(F.hardtanh, a)"},
      {"softsignderivative", {matrix}, "differentiate(F.softsign, a)"},
      {"hard_sigmoidderivative",
       {matrix},
       "differentiate(lambda x: (0.2 * x + 0.5).clamp(0, 1), a)"},
      {"leakyreluderivative", {matrix}, "differentiate(F.leaky_relu, a)"},
      {"softmaxderivative", {matrix}, "a.softmax(1) * (1 - a.softmax(1))"},
      {"softmaxderivative", {matrix, matrix}, "differentiate(lambda x: x.softmax(1) * b, a)"},
      {"gradientbackwards", {matrix, matrix}, "b"},
      {"multiply_bp",
       {matrix, make_floats({3}), matrix},
       "flatten_and_concat(b * c, (a * c).sum(0))"},
      {"broadcastcopy", {cube, make_floats({3})}, "b[:, None].expand_as(a)", Arguments{{1}}},
  };
  for (const auto& [name, python] :
       std::initializer_list<std::pair<std::string, std::string>>{{"add", "x + y"},
                                                                  {"sub", "x - y"},
                                                                  {"mul", "x * y"},
                                                                  {"div", "x / y"},
                                                                  {"rsub", "y - x"},
                                                                  {"rdiv", "y / x"}}) {
    all.push_back({name + "_scalar",
                   {probabilities},
                   "(lambda x, y: " + python + ")(a, 0.5)",
                   Arguments{.floats = {0.5}}});
    all.push_back({"broadcast" + name,
                   {probabilities, make_floats({2}, {}, 1, 2)},
                   "(lambda x, y: " + python + ")(a, b[:, None])",
                   Arguments{{0}}});
  }
  for (const auto& [name, python] : std::initializer_list<std::pair<std::string, std::string>>{
           {"max", "a.clamp(min=2)"},
           {"min", "a.clamp(max=2)"},
           {"fmod", "a.fmod(2)"},
           {"remainder", "a - 2 * (a / 2).round()"},
           {"equals", "a == 2"},
           {"notequals", "a != 2"},
           {"greaterthan", "a > 2"},
           {"greaterthanorequal", "a >= 2"},
           {"lessthan", "a < 2"},
           {"lessthanorequal", "a <= 2"}})
    all.push_back({name + "_scalar",
                   {make_fixed(Tensor::from({-3, 2, 5}))},
                   python,
                   Arguments{.floats = {2}}});
  return all;
}

References get_array_form_references() {
  return {
      {"mMul", {matrix, make_floats({4, 2})}, "2 * (a.T @ b.T).T", Arguments{{1, 1, 1}, {2}}},
      {"reduce_sum", {cube}, "a.sum((0, 2), True)", Arguments{{0, 2}, {1}}},
      {"reduce_norm2", {cube}, "a.norm(dim=2, keepdim=True)", Arguments{{2}, {1}}},
      {"cumprod",
       {cube},
       "a.transpose(0, 1).flatten(1).cumprod(1).view(3, 2, 4).transpose(0, 1)",
       Arguments{{0, 0, 2, 0}}},
      {"reverse", {cube}, "a.flip(1)", Arguments{{1}}},
      {"diag_part", {make_floats({2, 2, 2, 2})}, "T.einsum('ijij->ij', a)"},
      {"Where",
       {make_fixed(Tensor::from({0, 1}).cast(DType::boolean)), matrix, matrix},
       "T.where(a[:, None], b, c)"},
      {"lu",
       {make_floats({2, 3, 3})},
       "flatten_and_concat(L.lu_factor(a)[0], L.lu(a).P.argmax(-2))"},
      {"triangular_solve",
       {make_well_conditioned({2, 2}, {2, 2}), matrix},
       "L.solve(a.tril().T, b)",
       Arguments{.flags = {true, true}}},
      {"var", {cube}, "a.var(2, correction=0)", Arguments{{2}, {0}}},
      {"imax",
       {cube},
       "a.transpose(0, 1).flatten(1).argmax(1)[None, :, None]",
       Arguments{.integers = {2, 0}, .flags = {true}}},
      {"cumsum", {matrix}, "a.flatten().flip(0).cumsum(0).flip(0).view_as(a)", Arguments{{0, 1}}},
      {"reshape", {matrix}, "a.reshape(3, 2)", Arguments{{-99, 3, -1}}},
      {"reshape", {matrix}, "np.reshape(a.numpy(), (3, 2), order='F')", Arguments{{-102, 3, -1}}},
      {"permute", {cube}, "a.permute(1, 2, 0)", Arguments{{1, 2, 0}}},
      {"broadcast_to", {make_floats({3})}, "a.expand(2, 3)", Arguments{{2, 3}}},
      {"expand_dims", {matrix}, "a[:, None]", Arguments{{1}}},
      {"squeeze", {make_floats({1, 2, 1})}, "a[0]", Arguments{{0}}},
      {"slice", {cube}, "a[1:, :2, 1:3]", Arguments{{1, 0, 1, -1, 2, 2}}},
      {"strided_slice",
       {cube},
       "a[-1, None, ..., :3:2]",
       Arguments{{8, 4, 0, 2, 1, -1, 0, 0, 1, 0, 0, 0, 3, 1, 1, 1, 2}}},
      {"concat_v2",
       {matrix},
       "a",
       CALL(call_with_constant("concat_v2", a, Tensor::scalar(1), {.flags = {true}}))},
      {"gather", {matrix}, "a[:, [2, 0]]", Arguments{{1, 2, 0}}},
      {"pad",
       {matrix},
       "np.pad(a, [(1, 0), (0, 2)], 'symmetric')",
       CALL(call_with_constant("pad", a, Tensor::from({1, 0, 0, 2}, {2, 2}), {{2}}))},
      {"onehot",
       {make_fixed(Tensor::from({2, -1, 0}))},
       "T.where(T.arange(3)[:, None] == a, 5, -1)",
       Arguments{{0, 3}, {5, -1}}},
  };
}

References get_network_form_references() {
  const Sample pixels = make_floats({1, 4, 3, 2});
  const Sample two = make_floats({2}, {}, 0.5, 2);
  const Sample queries = make_floats({1, 2, 3});
  const Sample keys = make_floats({1, 2, 4});
  const Sample projection = make_floats({2, 1, 2});
  const Sample weights = make_floats({2, 1}, {}, 0.5, 2);
  return {
      {"conv2d",
       {pixels, make_floats({2, 3, 2, 2}), two},
       "F.conv2d(a.movedim(3, 1), b.permute(3, 2, 0, 1), c, (2, 1), (0, 1)).movedim(1, 3)",
       Arguments{{2, 3, 2, 1, 0, 1, 1, 1, 0, 1}}},
      {"conv2d",
       {make_floats({1, 2, 3, 3}), make_floats({1, 2, 3, 3})},
       "F.conv2d(a, b, padding='same')",
       Arguments{{3, 3, 1, 1, 0, 0, 1, 1, 1, 0, 1}}},
      {"maxpool2d",
       {pixels},
       "F.max_pool2d(a.movedim(3, 1), 2, 1).movedim(1, 3)",
       Arguments{{2, 2, 1, 1, 0, 0, 1, 1, 0, 0, 1}}},
      {"avgpool2d",
       {pixels},
       "F.avg_pool2d(a, 2, 2, 1, count_include_pad=False)",
       Arguments{{2, 2, 2, 2, 1, 1, 1, 1, 0, 0}}},
      {"avgpool2d",
       {pixels},
       "F.avg_pool2d(a, 2, 2, 1)",
       Arguments{{2, 2, 2, 2, 1, 1, 1, 1, 0, 1}}},
      {"im2col",
       {pixels},
       "F.unfold(F.pad(a, (0, 0, 1, 1), value=3), (2, 1), (2, 1), 0, (1, 1)).view(1, 4, 2, 1, 3, "
       "2)",
       Arguments{{2, 1, 1, 1, 1, 0, 2, 1, 0}, {3}}},
      {"lstm",
       {make_floats({2, 1, 3}), make_floats({1, 2}), make_floats({1, 3}), make_floats({3, 12}),
        make_floats({2, 12}), make_floats({9}), make_floats({3, 2}), make_floats({12})},
       "flatten_and_concat(*projected_lstm(a, b, c, d, e, f, g, h, 0.75, 0.5, 1))",
       Arguments{{1, 1}, {0.75, 0.5, 1}}},
      {"biasadd", {pixels, two}, "a + b"},
      {"batchnorm",
       {queries, two, two, two, two},
       "F.batch_norm(a, b, c, d, e, eps=0.125)",
       Arguments{{1, 1, 1}, {0.125}}},
      {"layer_norm",
       {queries, two, two},
       "F.layer_norm(a, (2, 3), eps=0) * b[:, None] + c[:, None]",
       Arguments{{1, 2}}},
      {"dropout", {matrix}, "a", Arguments{{7}, {1}}},
      {"lrn",
       {cube},
       "F.local_response_norm(a.mT, 3, 1.5, 0.75, 2).mT",
       Arguments{{1}, {2, 0.5, 0.75}}},
      {"dot_product_attention",
       {queries, keys, keys, make_fixed(Tensor::from({1, 0, 1, 1}, {1, 4}))},
       "flatten_and_concat(c @ (w := (b.mT @ a / 2 ** 0.5 + d.log()[..., None]).softmax(1)), w)",
       Arguments{{1, 1}}},
      {"multi_head_dot_product_attention",
       {queries, keys, keys, projection, projection, projection, make_floats({2, 3})},
       "g.T @ ((f @ c) @ ((e @ b).mT @ (d @ a)).softmax(1)).view(1, 2, 3)",
       Arguments{{0, 0}}},
      {"softmax_cross_entropy_loss",
       {matrix, two, probabilities},
       "(F.cross_entropy(a, c, reduction='none') * b).sum() / b.sum()",
       Arguments{{2}}},
      {"sigm_cross_entropy_loss",
       {matrix, weights, probabilities},
       "F.binary_cross_entropy_with_logits(a, 0.75 * c + 0.125, b, reduction='sum')",
       Arguments{{1}, {0.25}}},
      {"mean_sqerr_loss", {matrix, weights, matrix}, "(b * (a - c) ** 2).mean()", Arguments{{3}}},
      {"absolute_difference_loss", {matrix, weights, matrix}, "b * (a - c).abs()", Arguments{{0}}},
      {"hinge_loss",
       {matrix, weights, probabilities},
       "(b * (1 - a * (2 * c - 1)).relu()).sum()",
       Arguments{{1}}},
      {"cosine_distance_loss",
       {matrix, weights, matrix},
       "b * (1 - (a * c).sum(1, True))",
       Arguments{{0, 1}}},
      {"sparse_softmax_cross_entropy_loss_with_logits",
       {make_integers({2}, {}, 0, 3), matrix},
       "F.cross_entropy(b, a, reduction='none')"},
      {"softmax_cross_entropy_loss_with_logits",
       {matrix, probabilities},
       "F.cross_entropy(a.T, b.T, reduction='none')",
       Arguments{{0}}},
  };
}

}  // namespace

References get_nd4j_references() {
  References all = get_transform_references();
  for (const auto more : {get_array_form_references, get_network_form_references})
    std::ranges::move(more(), std::back_inserter(all));
  return all;
}

}  // namespace references
