# The CUDA libraries that ./dev cuda builds and runs the plugin with. The driver is the machine's own.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=13.0
  - cuda-nvrtc-dev=13.0.88
  - cuda-cudart-dev=13.0.96
  - cuda-crt-dev_linux-64=13.0.88
  - libcublas-dev=13.1.0.3
  - libcudnn-dev=9.20.0.48
  # Nothing is compiled with nvcc, but CMake's FindCUDAToolkit locates the toolkit through it.
  - cuda-nvcc-tools=13.0.88
