#include "graph/parameter_storage.h"

namespace gradgraph {

ParameterStorage::Parameter& ParameterStorage::get_parameter(const Tensor& host) {
  const std::scoped_lock lock(reader_mutex_);
  return parameters_.try_emplace(host.data(), host).first->second;
}

ParameterStorage::Parameter* ParameterStorage::find_parameter(const Tensor& host) {
  const std::scoped_lock lock(reader_mutex_);
  const auto found = parameters_.find(host.data());
  return found == parameters_.end() ? nullptr : &found->second;
}

std::byte* ParameterStorage::get_address(Parameter& parameter, DeviceMemory* memory) {
  if (memory == nullptr) return static_cast<std::byte*>(parameter.host.mutable_data());
  const std::scoped_lock lock(reader_mutex_);
  std::vector<DeviceCopy>& copies = parameter.device_copies;
  const auto found = std::ranges::find(copies, memory, &DeviceCopy::memory);
  if (found != copies.end()) return found->data.get();
  return copies.emplace_back(memory, memory->allocate(parameter.host.byte_count())).data.get();
}

void ParameterStorage::synchronize(std::span<Parameter* const> parameters, DeviceMemory* memory) {
  const std::scoped_lock lock(reader_mutex_);
  for (Parameter* parameter : parameters) {
    auto& [host, version, host_version, copies] = *parameter;
    const auto target = std::ranges::find(copies, memory, &DeviceCopy::memory);
    if (target != copies.end() && target->version == version) continue;
    if (host_version != version) {
      const DeviceCopy& source =
          *std::ranges::find(copies, std::optional(version), &DeviceCopy::version);
      source.memory->copy(host.mutable_data(), source.data.get(), host.byte_count());
      host_version = version;
    }
    if (target == copies.end()) continue;
    memory->copy(target->data.get(), host.data(), host.byte_count());
    target->version = version;
  }
}

void ParameterStorage::record_write(std::span<Parameter* const> parameters, DeviceMemory* memory) {
  ++version_;
  for (Parameter* parameter : parameters) {
    parameter->version = version_;
    if (memory == nullptr)
      parameter->host_version = version_;
    else
      std::ranges::find(parameter->device_copies, memory, &DeviceCopy::memory)->version = version_;
  }
}

}  // namespace gradgraph
