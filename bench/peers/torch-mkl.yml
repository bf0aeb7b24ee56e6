channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy
  - pytorch>=2.14=cpu_mkl*
  - gxx=14
