channels:
  - conda-forge
  - nodefaults
dependencies:
  - tensorflow-cpu=2.19
  - keras=3
