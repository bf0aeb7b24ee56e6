# The assembler for fused element-wise kernels, which ./dev installs on x86-64. conda-forge has it for no other platform.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - xbyak=7.37
