#include "distributed/collective_builder.h"

#include <absl/crc/crc32c.h>

#include <cstring>

#include "base/fail.h"
#include "base/memory.h"
#include "executor/ir/primitive.h"
#include "executor/runtime/cancellation.h"

namespace gradgraph::distributed {
namespace {

using namespace engine;  // NOLINT(google-build-using-namespace)

/// Bytes hashed at each end of each feed, which detects different batches at constant cost.
constexpr std::int64_t sampled_bytes = 2048;

/// A value's padded size in an exchange, which keeps the next one aligned.
std::int64_t get_aligned_bytes(std::int64_t bytes) { return round_up(bytes, 8); }

/// The operands after the token, and their sizes in bytes.
std::vector<std::int64_t> get_payload_sizes(std::span<const View> operands) {
  std::vector<std::int64_t> sizes;
  for (const View& view : operands.subspan(1)) sizes.push_back(view.bytes());
  return sizes;
}

using Pointers = std::byte* const*;

HostCallback make_callback(const BufferizedInstruction& bufferized, std::string_view details,
                           std::function<void(Pointers)> run) {
  return {absl::StrCat(bufferized.instruction.primitive->name, details), "MPI", std::move(run)};
}

/// (token, feeds...). Attributes: the fingerprint, then each exchange's combination and bytes.
HostCallback prepare_begin(const BufferizedInstruction& bufferized) {
  const Sizes& attributes = bufferized.instruction.attributes;
  std::vector<ExchangeSize> sizes;
  std::int64_t total = 0;
  for (std::size_t i = 1; i < attributes.size(); i += 2)
    total += sizes.emplace_back(static_cast<Combination>(attributes[i]), attributes[i + 1]).bytes;
  const auto seed = static_cast<absl::crc32c_t>(attributes[0]);
  return make_callback(
      bufferized, absl::StrCat(": ", sizes.size(), " exchanges, ", total, " bytes"),
      [sizes, seed, feeds = get_payload_sizes(bufferized.inputs)](Pointers operands) {
        absl::crc32c_t crc = seed;
        for (const std::int64_t bytes : feeds) {
          const std::string_view feed(reinterpret_cast<const char*>(*++operands), bytes);
          const std::int64_t sample_bytes = std::min(bytes, sampled_bytes);
          crc = absl::ExtendCrc32c(crc, feed.substr(0, sample_bytes));
          crc = absl::ExtendCrc32c(crc, feed.substr(bytes - sample_bytes));
        }
        Communicator::world().begin_run(sizes, static_cast<std::uint32_t>(crc));
      });
}

/// (token, values...). Attributes: the exchange's index, its combination and its bytes.
HostCallback prepare_start(const BufferizedInstruction& bufferized) {
  const Sizes& attributes = bufferized.instruction.attributes;
  const bool is_gather = static_cast<Combination>(attributes[1]) == Combination::bits;
  return make_callback(bufferized,
                       absl::StrCat(" #", attributes[0], is_gather ? " gathers " : " sums ",
                                    attributes[2], " bytes"),
                       [sizes = get_payload_sizes(bufferized.inputs)](Pointers operands) {
                         Communicator& world = Communicator::world();
                         std::byte* to = world.get_send_buffer();
                         for (const std::int64_t bytes : sizes) {
                           to = std::fill_n(std::copy_n(*++operands, bytes, to),
                                            get_aligned_bytes(bytes) - bytes, std::byte{});
                         }
                         world.start_next();
                       });
}

/// (token) returns (token, totals...). Attributes: the exchange's index.
HostCallback prepare_wait(const BufferizedInstruction& bufferized) {
  const std::int64_t exchange = bufferized.instruction.attributes[0];
  return make_callback(
      bufferized, absl::StrCat(" #", exchange),
      [exchange, sizes = get_payload_sizes(bufferized.outputs)](Pointers operands) {
        const std::byte* from = Communicator::world().wait(exchange);
        for (std::size_t i = 0; i < sizes.size(); from += get_aligned_bytes(sizes[i++]))
          std::copy_n(from, sizes[i], operands[2 + i]);
      });
}

HostCallback prepare_end(const BufferizedInstruction& bufferized) {
  return make_callback(bufferized, "", [](Pointers) {
    Communicator::world().end_run();
    Cancellation::ignore();  // The others will commit, so this rank must too.
  });
}

constexpr Primitive define_collective(std::string_view name,
                                      HostCallback (*prepare)(const BufferizedInstruction&)) {
  return {.opcode = Opcode::host_callback,
          .name = name,
          .is_barrier = true,
          .prepare_callback = prepare};
}

constexpr Primitive begin_run = define_collective("begin_run", prepare_begin);
constexpr Primitive start_exchange = define_collective("start_exchange", prepare_start);
constexpr Primitive await_exchange = define_collective("await_exchange", prepare_wait);
constexpr Primitive end_run = define_collective("end_run", prepare_end);

}  // namespace

// A feed serves as the first token, which keeps the collectives out of the initialization block.
CollectiveBuilder::CollectiveBuilder(Program& program, std::span<const ValueId> feeds,
                                     std::uint32_t fingerprint)
    : program_(program), token_(feeds[0]) {
  append({&begin_run, {feeds.begin(), feeds.end()}, {}, {fingerprint}});
}

int CollectiveBuilder::start(Combination combination, const ValueIds& local, ValueIds totals) {
  std::int64_t bytes = 0;
  for (const ValueId id : local) bytes += get_aligned_bytes(program_[id].bytes());
  check_exchange_size(bytes);
  const int index = static_cast<int>(totals_.size());
  const auto code = static_cast<std::int64_t>(combination);
  Sizes& begin_attributes = program_.instructions.front().attributes;
  begin_attributes.insert(begin_attributes.end(), {code, bytes});
  append({&start_exchange, local, {}, {index, code, bytes}});
  totals_.push_back(std::move(totals));
  return index;
}

const ValueIds& CollectiveBuilder::wait(int exchange) {
  append({&await_exchange, {}, totals_[exchange], {exchange}});
  return totals_[exchange];
}

void CollectiveBuilder::finish() { append({&end_run, {}}); }

void CollectiveBuilder::append(Instruction instruction) {
  instruction.inputs.insert(instruction.inputs.begin(), token_);
  if (!instruction.is(end_run))
    instruction.outputs.insert(instruction.outputs.begin(),
                               token_ = program_.add_value(DType::u8, {}));
  instruction.error_context = std::make_shared<const std::string>("another rank");
  program_.append(std::move(instruction));
}

}  // namespace gradgraph::distributed
