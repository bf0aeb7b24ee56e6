#include "executor/ir/printer.h"

#include "base/fail.h"
#include "base/hash_map.h"
#include "executor/ir/primitive.h"
#include "graph/differential_function.h"

namespace gradgraph::engine {
namespace {

class Printer {
 public:
  Printer(const Program& program, std::string indent)
      : program_(program), indent_(std::move(indent)) {}

  void append_to(std::string& text) {
    for (const ValueId input : program_.inputs)
      absl::StrAppend(&text, indent_, format_definitions({&input, 1}), " = input\n");
    for (const Instruction& instruction : program_.instructions)
      append_instruction(instruction, text);
    const absl::Span<const ValueId> outputs = program_.outputs;
    const std::size_t result_count = outputs.size() - program_.update_count;
    absl::StrAppend(&text, indent_, "return (", format_uses(outputs.first(result_count)), ")");
    if (program_.update_count > 0)
      absl::StrAppend(&text, " update (", format_uses(outputs.subspan(result_count)), ")");
    text += '\n';
  }

 private:
  void append_instruction(const Instruction& instruction, std::string& text) {
    absl::StrAppend(&text, indent_, format_definitions(instruction.outputs),
                    instruction.outputs.empty() ? "" : " = ", instruction.primitive->name);
    if (instruction.function != ElementwiseOp::none)
      absl::StrAppend(&text, " ", get_name(instruction.function));
    if (instruction.op) absl::StrAppend(&text, " ", instruction.op->function->name);
    absl::StrAppend(&text, "(", format_uses(instruction.inputs), ")");
    if (!instruction.attributes.empty())
      absl::StrAppend(&text, " ", format_list(instruction.attributes));
    if (!instruction.loop) {
      text += '\n';
      return;
    }
    const Loop& loop = *instruction.loop;
    absl::StrAppend(&text, " count=", loop.count, " carries=", loop.carries,
                    loop.reverse ? " reverse" : "", " axes=", format_list(loop.input_axes), "->",
                    format_list(loop.output_axes), "\n");
    for (const Program& body : loop.bodies) Printer(body, indent_ + "  ").append_to(text);
  }

  std::string format_name(ValueId id) {
    return absl::StrCat("%", numbers_.try_emplace(id, numbers_.size()).first->second);
  }

  std::string format_type(ValueId id) const {
    return absl::StrCat(program_[id].dtype, format_list(program_[id].shape));
  }

  std::string format_definitions(absl::Span<const ValueId> ids) {
    return absl::StrJoin(ids, ", ", [&](std::string* text, ValueId id) {
      absl::StrAppend(text, format_name(id), ": ", format_type(id));
    });
  }

  std::string format_uses(absl::Span<const ValueId> ids) {
    return absl::StrJoin(ids, ", ", [&](std::string* text, ValueId id) {
      const Value& value = program_[id];
      if (!value.constant.defined()) return absl::StrAppend(text, format_name(id));
      if (value.rank() == 0) return absl::StrAppend(text, value.constant.item<double>());
      absl::StrAppend(text, "constant ", format_type(id));
    });
  }

  const Program& program_;
  std::string indent_;
  HashMap<ValueId, std::size_t> numbers_;
};

}  // namespace

std::string to_string(const Program& program) {
  std::string text;
  Printer(program, "").append_to(text);
  return text;
}

}  // namespace gradgraph::engine
