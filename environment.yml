# The compiler and libraries that ./dev builds with.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - mold=2.40
  - onednn=3.13.4=threadpool*
  - libabseil=20260526.0
  - libprotobuf=7.35.1
  - libhwy=1.4.0
  - catch2=3.16
  - zlib=1.3
  - eigen=5.0
  - dlpack=1.3
  - nlohmann_json=3.12
  - libonnx=1.22
  - cli11=2.7
  - openmpi=5.0
  - icu=78
  - fast_float=8.1
  - miniz=3.1
  - libjpeg-turbo=3.2
  - libexif=0.6
