# The tool that builds recipe.yaml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rattler-build=0.63
