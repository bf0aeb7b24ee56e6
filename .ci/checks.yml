# The formatters and linters that .ci/run uses.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.1
  - clangxx=22.1
  - llvm-openmp=22.1
  - ruff=0.16
  - mypy=2.3
  - numpy=2.4
