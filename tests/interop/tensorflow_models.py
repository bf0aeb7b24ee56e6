"""Freezes Keras models, and checks the gradgraph command on them against TensorFlow itself."""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from command import Command, Report, relative_error


def build_mlp():
    hidden = [
        layers.Dense(16, name)
        for name in ("relu", "tanh", "gelu", "swish", "elu", "selu", "softplus")
    ]
    head = [
        layers.BatchNormalization(),
        layers.LeakyReLU(),
        layers.Dropout(0.5),
        layers.Dense(4, "softmax"),
    ]
    return keras.Sequential([keras.Input((3, 4)), layers.Flatten(), *hidden, *head])


def build_small_cnn():
    x = inputs = keras.Input((13, 12, 3))
    x = layers.SeparableConv2D(8, 3, 2, "same", depth_multiplier=2)(x)
    x = layers.Concatenate()([layers.Conv2D(4, 3, padding="same", dilation_rate=2)(x), x])
    x = layers.Conv2DTranspose(6, 3, 2, "same")(layers.AveragePooling2D(3, 2, "same")(x))
    x = layers.Cropping2D(1)(
        layers.UpSampling2D(interpolation="bilinear")(layers.UpSampling2D()(x))
    )
    return keras.Model(inputs, layers.GlobalMaxPooling2D()(layers.Conv2D(4, 1, groups=1)(x)))


def build_open_size_cnn():
    """Keras calls a function for a grouped convolution, and computes a dilated one's padding."""
    x = inputs = keras.Input((None, None, 4))
    x = layers.Conv2D(6, 3, groups=2)(layers.Conv2D(4, 3, padding="same", dilation_rate=2)(x))
    x = layers.Conv2D(6, 2, groups=3, dilation_rate=(2, 1))(x)
    return keras.Model(inputs, layers.DepthwiseConv2D(2, dilation_rate=3)(x))


def build_volume_cnn():
    hidden = [layers.Conv3D(4, 2, dilation_rate=2), layers.MaxPooling3D(padding="same")]
    head = [layers.Conv3DTranspose(3, 3, 2), layers.AveragePooling3D(3, 2, "same")]
    return keras.Sequential([keras.Input((5, 6, 7, 2)), *hidden, *head])


def build_branching_mlp():
    def select_branch(x):
        tf.debugging.assert_less(tf.reduce_max(x), 1e6)
        inner = lambda: tf.cond(tf.shape(x)[0] > 2, lambda: tf.tanh(x), lambda: x)  # noqa: E731
        return tf.cond(tf.reduce_sum(x) > 1e5, lambda: tf.exp(x), inner)

    branch = layers.Lambda(select_branch, output_shape=(4,))
    return keras.Sequential([keras.Input((3,)), layers.Dense(4), branch, layers.Dense(2)])


def build_encoder():
    tokens = keras.Input((12,), dtype="int32")
    x = layers.Embedding(50, 32, mask_zero=True)(tokens)
    for causal in False, True:
        x = layers.LayerNormalization()(
            x + layers.MultiHeadAttention(4, 8)(x, x, use_causal_mask=causal)
        )
        x = layers.LayerNormalization()(x + layers.Dense(32)(layers.Dense(64, "gelu")(x)))
    return keras.Model(tokens, layers.Dense(3)(layers.GlobalAveragePooling1D()(x)))


def wrap_application(make):
    return lambda: make(
        weights=None, input_shape=(64, 64, 3), classes=10, classifier_activation=None
    )


MODELS = {
    "mlp": build_mlp,
    "small_cnn": build_small_cnn,
    "open_size_cnn": build_open_size_cnn,
    "volume_cnn": build_volume_cnn,
    "branching_mlp": build_branching_mlp,
    "encoder": build_encoder,
    "resnet50": wrap_application(keras.applications.ResNet50),
    "mobilenet_v2": wrap_application(keras.applications.MobileNetV2),
}


def check_model(name, directory, command, report):
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    # ResNet50 has so many ReLUs that f32 rounding puts one across its kink in most examples.
    dtype = "float64" if name == "resnet50" else "float32"
    keras.config.set_floatx(dtype)
    keras.config.set_dtype_policy(dtype)
    model = MODELS[name]()
    # Initial statistics and offsets are all 0 or 1, which would hide errors.
    for weight in model.weights:
        if weight.ndim == 1:
            weight.assign(weight + random.uniform(0, 0.2, weight.shape))
    spec = tf.TensorSpec(model.inputs[0].shape, model.inputs[0].dtype, "x")
    function = tf.function(lambda x: model(x, training=False)).get_concrete_function(spec)
    path = directory / f"{name}.pb"
    path.write_bytes(
        convert_variables_to_constants_v2(function).graph.as_graph_def().SerializeToString()
    )

    shape = (3, *(size or 11 for size in spec.shape[1:]))
    x = (
        random.normal(size=shape).astype(dtype)
        if spec.dtype.is_floating
        else random.integers(0, 9, shape, "i4")
    )
    report.compare(
        f"{name}: output", command.run(path, {"x": x}, ["Identity"])[0], model(x).numpy()
    )
    trainable = sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)
    report.expect(
        f"{name}: {trainable:,} trainable values",
        f"trainable: {trainable:,} values" in command("inspect", path),
    )
    options = (
        "--loss=Identity",
        "--epochs=1",
        "--learning-rate=1e-9",
        f"--save={directory}/trained.gg",
    )
    command("train", path, *command.inputs({"x": x}), *options)
    report.expect(f"{name}: trains without naming its parameters", True)
    if spec.dtype.is_floating and name != "mlp":
        with tf.GradientTape() as tape:
            tape.watch(watched := tf.constant(x))
            y = model(watched)
        actual = command.grad(path, "Identity", {"x": x}, ["x"])[0]
        # Rounding can put one ReLU of millions across its kink, so one example may differ.
        errors = sorted(map(relative_error, actual, tape.gradient(y, watched).numpy()))
        report.expect(
            f"{name}: gradients, median error {errors[1]:.1e}, maximum {errors[2]:.1e}",
            errors[1] < 1e-4,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, Report() as report:
        directory = Path(sys.argv[2] if len(sys.argv) > 2 else temporary)
        for name in MODELS:
            with report.case(name):
                check_model(name, directory, Command(sys.argv[1], directory), report)
