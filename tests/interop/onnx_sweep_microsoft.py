"""The ONNX sweep's cases for ONNX Runtime's fused ops."""

import itertools

import numpy as np

from sweep import make_floats, make_integers, sample_grid

MICROSOFT = "com.microsoft."


def make_i32(*values):
    return np.array(values, "i4")


def add_layer_cases(add):
    x, bias, scale = make_floats(2, 3, 8), make_floats(8), make_floats(8)
    for op in "Gelu", "FastGelu", "QuickGelu":
        add(MICROSOFT + op, x)
    for op in "BiasGelu", "FastGelu":
        add(MICROSOFT + op, x, bias)
    add(MICROSOFT + "QuickGelu", x, alpha=1.0)
    for options in sample_grid(
        transA=[0, 1], transB=[0, 1], transBatchA=[0, 1], transBatchB=[0, 1]
    ):
        operands = make_floats(3, 3, 3, 3), make_floats(3, 3, 3, 3)
        add(MICROSOFT + "FusedMatMul", *operands, alpha=0.5, **options)
    add(MICROSOFT + "FusedMatMul", x, bias, transB=1)
    add(MICROSOFT + "TransposeMatMul", x, x, transA=1)
    operands = x[0], make_floats(8, 8), bias
    add(MICROSOFT + "FusedGemm", *operands, activation="Tanh", transB=1)
    add(MICROSOFT + "FusedGemm", *operands, activation="LeakyRelu", activation_alpha=0.3)
    operands = make_floats(2, 3, 5, 5), make_floats(8, 3, 2, 2), bias
    add(MICROSOFT + "FusedConv", *operands, make_floats(2, 8, 4, 4), activation="Relu")
    for activation in "Clip", "HardSigmoid":
        add(MICROSOFT + "FusedConv", *operands, activation=activation, activation_params=[0.1, 0.7])
    add("SimplifiedLayerNormalization", x, scale, epsilon=0.1, output_count=2)
    add("SimplifiedLayerNormalization", x, make_floats(3, 8), axis=1)
    normalized = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5) * scale
    add(MICROSOFT + "SimplifiedLayerNormalization", x, scale, expected=[normalized])
    add(MICROSOFT + "BiasDropout", x, bias, x * x, expected=[x + bias + x * x])
    for skip, extra in itertools.product([make_floats(2, 3, 8), x[:1]], [(), (bias,)]):
        add(MICROSOFT + "SkipLayerNormalization", x, skip, scale, *extra, *extra)
        add(MICROSOFT + "SkipSimplifiedLayerNormalization", x, skip, scale, *extra, epsilon=0.1)
    for op in "SkipLayerNormalization", "SkipSimplifiedLayerNormalization":
        add(MICROSOFT + op, x, x[::-1], scale, bias, outputs=["y", "", "", "sum"])
    ids, tables = make_integers(0, 5, 2, 3, dtype="i4"), make_floats(3, 5, 8)
    for rest in (), (make_i32([1, 1, 0], [1, 0, 0]),), (None, make_i32([2, 0, 4])):
        for segments in ids[::-1], None:
            inputs = ids, segments, *tables[:2], None if segments is None else tables[2]
            add(MICROSOFT + "EmbedLayerNormalization", *inputs, scale, bias, *rest, output_count=3)


def sample_masks(key_count):
    return [
        None,
        make_i32(key_count, 2),
        make_i32(key_count, 2, 1, 0),
        make_integers(0, 2, 2, key_count, dtype="i4") | np.eye(1, key_count, dtype="i4"),
        make_integers(0, 2, 2, 3, key_count, dtype="i4") | np.eye(1, key_count, dtype="i4"),
    ]


def add_attention_cases(add):
    x, weights, bias = make_floats(2, 3, 8), make_floats(8, 24) / 3, make_floats(24)
    for past_length, has_bias, causal in itertools.product([0, 2], [False, True], [0, 1]):
        past = make_floats(2, 2, 2, past_length, 4) if past_length else None
        scores = make_floats(1, 2, 3, 3 + past_length) if has_bias else None
        # A row whose visible keys are all padding keeps only the precision of the padding's score.
        options = {"num_heads": 2, "unidirectional": causal, "tolerance": 2e-3}
        for mask in sample_masks(3 + past_length):
            inputs = x, weights, bias, mask, past, scores
            add(MICROSOFT + "Attention", *inputs, output_count=2, **options)
            inputs = *make_floats(3, 2, 3, 8), bias, mask, scores, *(past if past_length else ())
            count = 3 if past_length else 1
            add(MICROSOFT + "MultiHeadAttention", *inputs, output_count=count, scale=0.3, **options)
    add(MICROSOFT + "Attention", x, weights, bias, num_heads=2, qkv_hidden_sizes=[6, 6, 12])
    add(
        MICROSOFT + "MultiHeadAttention", x, make_floats(2, 5, 8), make_floats(2, 5, 6), num_heads=2
    )
    add(MICROSOFT + "MultiHeadAttention", x, *make_floats(2, 2, 2, 5, 4), num_heads=2)
    for interleaved, ids in itertools.product([0, 1], [np.array([2]), make_integers(0, 6, 2, 3)]):
        for data in x, make_floats(2, 2, 3, 4):
            add(
                MICROSOFT + "RotaryEmbedding",
                data,
                ids,
                *make_floats(2, 6, 2),
                interleaved=interleaved,
            )
            partial = {"num_heads": 2, "rotary_embedding_dim": 2, "interleaved": interleaved}
            add(MICROSOFT + "RotaryEmbedding", data, ids, *make_floats(2, 6, 1), **partial)


def add_group_query_cases(add):
    # The tokens in the query, the rows of the past cache, and the total length of each example.
    steps = [
        (4, 0, [4, 4]),
        (4, 8, [4, 4]),
        (1, 5, [6, 4]),
        (1, 8, [3, 6]),
        (3, 2, [5]),
        (3, 8, [5]),
    ]
    variants = [
        {},
        {"scale": 0.1, "local_window_size": 2},
        {"softcap": 2.0},
        {"smooth_softmax": 1},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
    ]
    for (count, rows, lengths), options in itertools.product(steps, variants):
        batch = len(lengths)
        parts = [make_floats(batch, count, 16 * heads) for heads in (4, 2, 2)]
        rest = [*make_floats(2, batch, 2, rows, 16), make_i32(*lengths) - 1, make_i32(max(lengths))]
        rest += list(make_floats(2, 8, 8)) if "do_rotary" in options else (None, None)
        ids = make_integers(0, 8, batch, count) if rows not in (0, 8) else None
        extras = ids, make_floats(1, 4, count, max(lengths)), make_floats(4)
        for inputs in [*parts, *rest, *extras], [np.concatenate(parts, 2), None, None, *rest]:
            heads = {"num_heads": 4, "kv_num_heads": 2}
            add(MICROSOFT + "GroupQueryAttention", *inputs, output_count=3, **heads, **options)


FAMILIES = [add_layer_cases, add_attention_cases, add_group_query_cases]
