// Source code for the kernels of a stage.
#pragma once

#include "executor/backends/cuda/passes/scheduling.h"

namespace gradgraph::engine::cuda {

struct GeneratedKernel {
  KernelSource source;
  /// The buffer at each operand address.
  std::vector<int> operands;
  std::vector<int> written_buffers;
  /// What it computes, for plans and profiles.
  std::string description;
};

class KernelEmitter {
 public:
  /// `programs` are all the stages that use the resources.
  KernelEmitter(const Resources& resources, const GpuProperties& gpu,
                std::initializer_list<const Stages*> programs);

  /// Groups that are short, or that have the same code, share a kernel.
  std::vector<GeneratedKernel> emit_kernels(std::span<const Group> groups) const;

 private:
  void count_users(const Stages& stages);

  const Resources& resources_;
  const GpuProperties& gpu_;
  /// By buffer: how many groups and calls access it. With one, it may live in shared memory.
  std::vector<int> user_counts_;
};

}  // namespace gradgraph::engine::cuda
