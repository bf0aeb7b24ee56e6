# The conda package: the libraries, the headers, the CMake package and the command.
context:
  version: 0.2.0

package:
  name: gradgraph
  version: ${{ version }}

source:
  path: ..

build:
  number: 0
  script:
    - cmake ${CMAKE_ARGS} -G Ninja -B build -DGRADGRAPH_DEVELOP=OFF
    - cmake --build build --parallel ${CPU_COUNT}
    - cmake --install build --prefix ${PREFIX} --strip
    - cmake --install build --prefix ${PREFIX} --component licenses
    - cp -r ${PREFIX}/share/licenses/gradgraph licenses

requirements:
  build:
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.25
    - ninja
  host:
    - cli11 2.*
    - eigen 5.*
    - fast_float 8.*
    - libabseil
    - libgomp
    - libhwy 1.4.*
    - libonnx 1.22.*
    - libprotobuf
    - miniz 3.1.*
    - nlohmann_json 3.12.*
    - onednn 3.13.* threadpool*
    - openmpi 5.*
    - if: x86_64
      then: xbyak 7.*
    - zlib
  run:
    # oneDNN is also built for other kinds of threads, under the same library name.
    - onednn * threadpool*
  ignore_run_exports:
    from_package:
      - eigen
      - fast_float
      - nlohmann_json
      - zlib

tests:
  - script:
      - test "$(gradgraph --version)" = ${{ version }}
  - package_contents:
      files:
        - share/licenses/gradgraph/index.txt
      include:
        - gradgraph/gradgraph.h
      lib:
        - gradgraph
        - gradgraph_onnx

about:
  license_file: licenses/
  summary: Defines trainable graphs in C++, differentiates them and saves them as protobuf
