#include "references.h"

namespace references {
namespace {

using Table = std::initializer_list<std::pair<const char*, const char*>>;

/// Each is called by name, and takes empty inputs and scalars.
void add_each(References& all, const std::vector<Sample>& samples, Table table) {
  for (const auto [op, python] : table)
    all.push_back({op, samples, python, {}, {samples.size(), true}});
}

void add_unary(References& all) {
  add_each(all, {any_floats},
           {{"abs", "a.abs()"},
            {"sign", "a.sign()"},
            {"floor", "a.floor()"},
            {"ceil", "a.ceil()"},

            {"trunc", "a.trunc()"},
            {"negative", "-a"},
            {"identity", "a.clone()"},
            {"square", "a.square()"},
            {"cube", "a ** 3"},
            {"oneminus", "1 - a"},
            {"timesoneminus", "a * (1 - a)"},
            {"ones_like", "T.ones_like(a)"},
            {"zeros_like", "T.zeros_like(a)"},
            {"exp", "a.exp()"},
            {"expm1", "a.expm1()"},
            {"sin", "a.sin()"},
            {"cos", "a.cos()"},
            {"atan", "a.atan()"},
            {"sinh", "a.sinh()"},
            {"cosh", "a.cosh()"},
            {"tanh", "a.tanh()"},
            {"asinh", "a.asinh()"},
            {"erf", "a.erf()"},
            {"erfc", "a.erfc()"},
            {"normal_cdf", "T.special.ndtr(a)"},
            {"log_normal_cdf", "T.special.log_ndtr(a)"},
            {"heaviside", "(a > 0).to(a.dtype)"},
            {"is_nan", "a.isnan()"},
            {"is_finite", "a.isfinite()"},
            {"is_infinite", "a.isinf()"}});
  add_each(all, {any_floats},
           {{"relu", "a.relu()"},
            {"relu6", "F.relu6(a)"},
            {"leaky_relu", "F.leaky_relu(a)"},
            {"elu", "F.elu(a)"},
            {"selu", "F.selu(a)"},
            {"sigmoid", "a.sigmoid()"},
            {"log_sigmoid", "F.logsigmoid(a)"},
            {"softplus", "F.softplus(a)"},
            {"softsign", "F.softsign(a)"},
            {"silu", "F.silu(a)"},
            {"mish", "F.mish(a)"},

            {"gelu_tanh", "F.gelu(a, approximate='tanh')"},
            {"gelu_sigmoid", "a * (1.702 * a).sigmoid()"},
            {"hard_tanh", "F.hardtanh(a)"},
            {"hard_swish", "F.hardswish(a)"},
            {"hard_sigmoid", "(0.2 * a + 0.5).clamp(0, 1)"},
            {"rectified_tanh", "a.tanh().relu()"},
            {"rational_tanh",
             "~1.7159 * a.sign() * (1 - 1 / (1 + (y := a.abs() * 2 / 3) + y ** 2 + 1.41645 * y ** "
             "4))"}});
  add_each(all, {positives},
           {{"sqrt", "a.sqrt()"},
            {"rsqrt", "a.rsqrt()"},
            {"reciprocal", "a.reciprocal()"},
            {"log", "a.log()"},
            {"log1p", "a.log1p()"},
            {"lgamma", "a.lgamma()"},
            {"digamma", "a.digamma()"}});
  add_each(
      all, {make_floats({2, 3}, large_matrix, -0.9, 0.9)},
      {{"tan", "a.tan()"}, {"asin", "a.asin()"}, {"acos", "a.acos()"}, {"atanh", "a.atanh()"}});
  add_each(all, {make_floats({2, 3}, large_matrix, 1.1, 5)}, {{"acosh", "a.acosh()"}});
  add_each(all, {make_floats({2, 3}, large_matrix, -1, 4)}, {{"erfcx", "T.special.erfcx(a)"}});
  add_each(all, {make_fixed(Tensor::from({-0.5, -1.375, -4.625}))},
           {{"lgamma", "T.lgamma(a)"}, {"digamma", "T.digamma(a)"}});
  all.push_back({"polygamma",
                 {make_floats({2, 3}, large_matrix, 1, 4)},
                 "T.polygamma(2, a)",
                 OpArguments{{2}},
                 {1, true}});
}

void add_binary(References& all) {
  add_each(all, {any_floats, any_floats},
           {{"add", "a + b"},
            {"subtract", "a - b"},
            {"multiply", "a * b"},
            {"maximum", "a.maximum(b)"},
            {"minimum", "a.minimum(b)"},
            {"atan2", "a.atan2(b)"},
            {"squared_difference", "(a - b).square()"},
            {"reversesubtract", "b - a"},
            {"equal", "a == b"},
            {"not_equal", "a != b"},
            {"less", "a < b"},
            {"less_equal", "a <= b"},
            {"greater", "a > b"},
            {"greater_equal", "a >= b"},
            {"set", "b.clone()"},
            {"prelu", "T.where(a > 0, a, a * b)"}});
  add_each(all, {any_floats, positives}, {{"divide", "a / b"}});
  add_each(all, {positives, any_floats}, {{"reversedivide", "b / a"}, {"pow", "a ** b"}});
  const Table remainders{{"fmod", "a.fmod(b)"},
                         {"floor_mod", "a % b"},
                         {"floor_divide", "(a.detach() // b.detach())"}};
  add_each(all, {make_floats({2, 4}, large_matrix, -9, 9), make_floats({2, 4}, large_matrix, 1, 3)},
           remainders);
  add_each(
      all,
      {make_fixed(Tensor::from({7, -7, 7, -7, 6})), make_fixed(Tensor::from({2, 2, -2, -2, -3}))},
      {{"fmod", "T.fmod(a, b)"}, {"floor_mod", "T.remainder(a, b)"}, {"floor_divide", "a // b"}});

  const Sample flags = make_cast(DType::boolean, make_integers({2, 4}, large_matrix, 0, 2));
  add_each(all, {flags, flags},
           {{"logical_and", "a & b"}, {"logical_or", "a | b"}, {"logical_xor", "a ^ b"}});
  add_each(all, {flags}, {{"logical_not", "a.logical_not()"}});
  add_each(all, {flags, make_floats({2, 4}, large_matrix), make_floats({2, 4}, large_matrix)},
           {{"where", "T.where(a, b, c)"}});

  const Sample words = make_cast(DType::i32, make_integers({2, 4}, large_matrix, -100000, 100000));
  const Sample counts = make_cast(DType::i32, make_integers({2, 4}, large_matrix, 0, 32));
  add_each(all, {words, words},
           {{"bitwise_and", "a & b"},
            {"bitwise_or", "a | b"},
            {"bitwise_xor", "a ^ b"},
            {"add", "T.add(a, b)"}});
  add_each(all, {words},
           {{"bitwise_not", "a.bitwise_not()"},
            {"bit_count", "~map_elements(lambda x: (x % 2**32).bit_count(), a)"}});
  add_each(all, {words, counts},
           {{"shift_left", "a << b"},
            {"shift_right", "a >> b"},
            {"rotate_left", "~map_elements(rotate_left, a, b)"},
            {"rotate_right", "~map_elements(rotate_left, a, 32 - b)"}});
  all.push_back({"bit_hamming_distance",
                 {words, words},
                 "~map_elements(lambda x: (x % 2**32).bit_count(), a ^ b).sum()",
                 CALL(bit_hamming_distance(a, b))});
}

}  // namespace

References get_elementwise_references() {
  const std::vector three{any_floats, any_floats, any_floats};
  References all{
      {"round", {any_floats}, "a.round()", CALL(round(a)), {1, true}},
      {"gelu", {any_floats}, "F.gelu(a)", CALL(gelu(a)), {1, true}},
      {"clip", {any_floats}, "a.clamp(-1, 0.5)", CALL(clip(a, -1, 0.5)), {1, true}},
      {"cast", {any_floats}, "a.int()", OpArguments{{9}}, {1, true}},
      {"bit_cast",
       {make_integers({2, 3}, large_matrix, -9, 9)},
       "a.view(T.uint64).clone()",
       OpArguments{{14}},
       {1, true}},
      {"add_n", three, "a + b + c", CALL(add_n({a, b, c})), {3, true}},
      {"mean_n", three, "(a + b + c) / 3", CALL(mean_n({a, b, c})), {3, true}},
      {"maximum_n", three, "a.maximum(b).maximum(c)", {}, {3, true}},
      {"argmax_n", three, "T.stack([a, b, c]).argmax(0)", CALL(argmax_n({a, b, c})), {3, true}},
      {"crelu", {any_floats}, "T.cat([a, -a], -1).relu()", CALL(crelu(a)), rows},
      {"softmax", {any_floats}, "a.softmax(-1)", {}, rows},
      {"softmax", {any_floats}, "a.softmax(0)", OpArguments{{0}}},
      {"log_softmax", {any_floats}, "a.log_softmax(-1)", {}, rows},
      {"dropout", {any_floats}, "?F.dropout(a, 0.25)", OpArguments{.floats = {0.75}}},
      {"random_uniform", {any_floats}, "?T.rand_like(a)", CALL(random_uniform(a))},
      {"random_normal", {any_floats}, "?T.randn_like(a)", CALL(random_normal(a))},
      {"random_truncated_normal",
       {any_floats},
       "?T.nn.init.trunc_normal_(T.empty_like(a))",
       CALL(random_truncated_normal(a))},
      {"random_log_normal",
       {any_floats},
       "?T.empty_like(a).log_normal_(0, 1)",
       CALL(random_log_normal(a))},
      {"random_exponential",
       {any_floats},
       "?T.empty_like(a).exponential_()",
       CALL(random_exponential(a))},
      {"random_bernoulli",
       {any_floats},
       "?T.empty_like(a).bernoulli_(0.3)",
       CALL(random_bernoulli(a, 0.3))},
      {"random_binomial",
       {any_floats},
       "?T.binomial(T.full_like(a, 20), T.full_like(a, 0.3))",
       CALL(random_binomial(a, 20, 0.3))},
      {"random_integers", {any_floats}, "?T.randint_like(a, 10)", CALL(random_integers(a, 0, 10))},
      {"random_categorical",
       {any_floats},
       "?T.multinomial(a.softmax(-1), 1)",
       CALL(random_categorical(a))},
      {"sample_logits",
       {any_floats},
       "?(lambda top: top[1].gather(-1, T.multinomial(top[0].softmax(-1), 1)))(a.topk(2))",
       CALL(sample_logits(a, {.top_k = 2}))},
  };
  add_unary(all);
  add_binary(all);
  return all;
}

}  // namespace references
