// The Fourier transforms against the sums that define them. references/science.cc has their
// options.

#include <complex>
#include <numbers>

#include "support.h"

namespace {

using gg::ErrorCode;

/// The DFT of [n, 2], term by term.
Tensor compute_dft(const Tensor& x) {
  const Numbers parts = x.to_vector<double>();
  const std::size_t length = parts.size() / 2;
  std::vector<std::complex<double>> roots;
  for (std::size_t k = 0; k < length; ++k)
    roots.push_back(std::polar(
        1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(length)));
  Numbers spectrum;
  for (std::size_t k = 0; k < length; ++k) {
    std::complex<double> total;
    for (std::size_t j = 0; j < length; ++j)
      total += std::complex(parts[2 * j], parts[2 * j + 1]) * roots[j * k % length];
    spectrum.insert(spectrum.end(), {total.real(), total.imag()});
  }
  return f64(spectrum, x.shape());
}

}  // namespace

TEST_CASE("Fourier transforms and their inverses are correct for every kind of length") {
  gg::Integers lengths{64, 77, 91, 121, 128, 169, 202, 243, 250, 257, 360, 1001, 1024};
  for (std::int64_t length = 1; length <= 40; ++length) lengths.push_back(length);
  for (const std::int64_t length : lengths) {
    const Tensor z = make_random_tensor({length, 2}, length);
    Tensor real = z.clone();
    for (std::int64_t i = 0; i < length; ++i) real.mutable_values<double>()[2 * i + 1] = 0;
    const std::vector<Tensor> expected{compute_dft(z), z, compute_dft(real).rows(0, length / 2 + 1),
                                       real};
    for (const DType dtype : {DType::f32, DType::f64}) {
      CAPTURE(length, dtype);
      FedGraph fed;
      const Variable x = fed.feed(z.cast(dtype));
      const Variable half_spectrum = gg::rfft(gg::real_part(x));
      const std::vector<Tensor> actual =
          gg::Executor(fed.graph, {.check_memory = true})
              .run({gg::fft(x), gg::ifft(gg::fft(x)), half_spectrum,
                    gg::make_complex(gg::irfft(half_spectrum, {.lengths = {length}}), 0)},
                   fed.feeds);
      for (std::size_t i = 0; i < actual.size(); ++i)
        check_close(actual[i], expected[i],
                    {.relative = 0, .fraction_of_max = dtype == DType::f32 ? 1e-6 : 1e-14});
    }
  }
}

TEST_CASE("a long transform of prime length finds the frequency of a wave") {
  constexpr std::int64_t length = 100'003;
  constexpr std::int64_t frequency = 31'415;
  Numbers wave;
  for (std::int64_t j = 0; j < length; ++j)
    wave.push_back(
        std::sin(2 * std::numbers::pi * static_cast<double>(j * frequency % length) / length));
  Tensor expected = Tensor::zeros({length / 2 + 1, 2}, DType::f64);
  expected.mutable_values<double>()[2 * frequency + 1] = -0.5 * length;
  FedGraph fed;
  check_close(fed.eval(gg::rfft(fed.feed(f64(wave)))), expected,
              {.relative = 0, .fraction_of_max = 1e-14});
}

TEST_CASE("stft takes any hop, and signals whose length is known only in a run") {
  Graph graph;
  const Variable signal = graph.placeholder("signal", DType::f64, {"samples"});
  const Variable window = graph.constant(f64({1, 2}));
  const gg::Feeds feeds{{signal, f64({1, 2, 3, 4, 5, 6})}};
  check_value(gg::stft(signal, window, {.hop_length = 3}),
              f64({5, 0, -3, 0, 14, 0, -6, 0}, {{2, 2, 2}}), feeds);
  check_value(gg::stft(signal, window, {.hop_length = 1LL << 40, .fft_length = 4}),
              f64({5, 0, 1, -4, -3, 0}, {{1, 3, 2}}), feeds);
  check_value(gg::stft(signal, window), Tensor::zeros({0, 2, 2}, DType::f64), {{signal, f64({1})}});
}

TEST_CASE("real_part and imaginary_part remove the last axis") {
  FedGraph fed;
  const Variable z = fed.feed(f32({1, 2, 3, -4}, {{2, 2}}));
  fed.check(gg::real_part(z), f32({1, 3}));
  fed.check(gg::imaginary_part(z), f32({2, -4}));
}

TEST_CASE("complex moduli and quotients neither overflow nor underflow") {
  FedGraph fed;
  const Variable z = fed.feed(f32({3e30, 4e30, 3e-30, -4e-30, 0, 0}, {{3, 2}}));
  fed.check(gg::complex_abs(z), f32({5e30, 5e-30, 0}));
  fed.check(gg::gradients(gg::complex_abs(z), {z})[0], f32({0.6, 0.8, 0.6, -0.8, 0, 0}, {{3, 2}}));
  const Variable nonzero = gg::slice(z, {.stop = 2});
  fed.check(gg::complex_divide(nonzero, gg::complex_conjugate(nonzero)),
            f32({-0.28, 0.96, -0.28, -0.96}, {{2, 2}}));
}

TEST_CASE("Fourier transforms report invalid arguments") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {4, 8});
  const Variable window = gg::hann_window(graph, 9);
  check_error(ErrorCode::shape_mismatch, {"fft(x", "last axis of size 2"}, [&] { gg::fft(x); });
  check_error(ErrorCode::invalid_argument, {"repeated"}, [&] { gg::rfft(x, {.axes = {1, -1}}); });
  check_error(ErrorCode::invalid_argument, {"one entry"},
              [&] { gg::rfft(x, {.lengths = {2, 2}}); });
  check_error(ErrorCode::shape_mismatch, {"at least 1"}, [&] { gg::rfft(x, {.lengths = {0}}); });
  check_error(ErrorCode::dtype_mismatch, {"floating-point"},
              [&] { gg::rfft(gg::cast(x, DType::i32)); });
  check_error(ErrorCode::shape_mismatch, {"shorter than the window"}, [&] { gg::stft(x, window); });
  check_error(ErrorCode::shape_mismatch, {"hop_length"},
              [&] { gg::stft(x, window, {.hop_length = 0}); });
}
