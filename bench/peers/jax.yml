channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy
  - jaxlib>=0.10=cpu*
  - jax
