channels:
  - conda-forge
  - nodefaults
dependencies:
  - pytorch>=2.13=cpu_mkl*
  - onnx=1.22
  - onnxruntime=*=*cpu
  - huggingface_hub
  - transformers>=5
  - pip
  - pip: [onnxscript>=0.7, peft>=0.22]  # conda-forge's onnxscript is too old for this PyTorch.
