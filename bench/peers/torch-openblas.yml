channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy
  - pytorch>=2.13=cpu_generic*
  - libblas=*=*openblas
  - libopenblas=*=openmp*
  - gxx=14
  - transformers>=5
