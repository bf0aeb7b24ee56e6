#include "samediff/catalog.h"

#include <absl/crc/crc32c.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <deque>
#include <limits>
#include <map>
#include <mutex>

#include "base/hash_map.h"
#include "graph/graph_data.h"
#include "graph/names.h"
#include "ops/extent.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph::samediff {
namespace {

/// ND4J's Java side passes Integer.MAX_VALUE for all axes.
bool means_all_axes(const Integers& axes) {
  return axes.empty() || axes == Integers{std::numeric_limits<std::int32_t>::max()};
}

bool is_positional_integer(const Attribute& value) {
  return std::holds_alternative<std::int64_t>(value) || std::holds_alternative<Integers>(value) ||
         std::holds_alternative<DType>(value);
}

bool takes_list_input(const DifferentialFunction& function) {
  return function.first_static_input == function.max_inputs - 1 && function.max_inputs > 1 &&
         function.max_inputs != unlimited;
}

Results call_registered(const DifferentialFunction& function, const Call& call) {
  std::vector<NamedAttribute> attributes = function.attributes;
  std::size_t integers = 0;
  std::size_t floats = 0;
  std::size_t flags = 0;
  for (auto& [name, value] : attributes) {
    if (auto* real = std::get_if<double>(&value)) *real = call.get_float(floats++, *real);
    if (auto* flag = std::get_if<bool>(&value)) *flag = call.get_flag(flags++, *flag);
    if (!is_positional_integer(value) || integers == call.arguments.integers.size()) continue;
    const std::int64_t given = call.get_integer(integers++);
    value = std::holds_alternative<DType>(value)      ? Attribute(get_dtype_from_code(given))
            : std::holds_alternative<Integers>(value) ? Attribute(Integers{given})
                                                      : Attribute(given);
  }
  attributes.insert(attributes.end(), call.arguments.attributes.begin(),
                    call.arguments.attributes.end());
  Variables inputs = call.inputs;
  if (integers < call.arguments.integers.size())
    inputs.push_back(make_list_constant(inputs[0], call.get_integers(integers)));
  return add_node(function, inputs, attributes);
}

Entry make_registered_entry(const DifferentialFunction& function) {
  Counts counts{
      .inputs = {function.min_inputs, function.max_inputs},
      .outputs = {function.outputs == unlimited ? 1 : function.outputs, function.outputs}};
  std::vector<std::string> integers;
  std::vector<std::string> floats;
  std::vector<std::string> flags;
  std::vector<std::string> others;
  for (const auto& [name, value] : function.attributes) {
    (is_positional_integer(value)            ? integers
     : std::holds_alternative<double>(value) ? floats
     : std::holds_alternative<bool>(value)   ? flags
                                             : others)
        .push_back(name);
  }
  counts.integers.most = static_cast<int>(integers.size());
  counts.floats.most = static_cast<int>(floats.size());
  counts.flags.most = static_cast<int>(flags.size());
  if (takes_list_input(function)) {
    counts.inputs.least = function.first_static_input;
    counts.integers.most = unlimited;
    integers.emplace_back("the last input...");
  }
  std::vector<std::string> kinds;
  for (const auto& [kind, names] :
       {std::pair("i", integers), {"f", floats}, {"b", flags}, {"by name", others}}) {
    if (!names.empty()) kinds.push_back(absl::StrCat(kind, ": ", format_list(names)));
  }
  return {make_descriptor(function.name, function.type, counts, absl::StrJoin(kinds, "; ")),
          [&function](const Call& call) { return call_registered(function, call); }};
}

/// Registered ops and backward forms get their entries on first lookup.
class Catalog {
 public:
  static Catalog& instance() {
    static auto* const catalog = new Catalog;
    return *catalog;
  }

  const Entry* find(std::string_view name) {
    const std::scoped_lock lock(mutex_);
    if (const Entry* entry = find_exact_name(name)) return entry;
    return find_exact_name(absl::AsciiStrToLower(name));
  }

  /// By name, without aliases.
  std::map<std::string_view, const Entry*> all() {
    std::map<std::string_view, const Entry*> entries;
    for (const DifferentialFunction* function : op_registry().functions())
      entries[function->name] = find(function->name);
    for (const Entry& entry : table_.entries) entries[entry.descriptor.name] = &entry;
    return entries;
  }

 private:
  Catalog() {
    add_elementwise_entries(table_);
    add_reduction_entries(table_);
    add_array_entries(table_);
    add_indexing_entries(table_);
    add_linear_algebra_entries(table_);
    add_window_entries(table_);
    add_network_entries(table_);
    for (Entry& entry : table_.entries) {
      if (const DifferentialFunction* function = op_registry().find(entry.descriptor.name))
        entry.registered = &generated_entries_.emplace_back(make_registered_entry(*function));
      by_name_[entry.descriptor.name] = &entry;
      for (const std::string& alias : entry.descriptor.aliases) by_name_[alias] = &entry;
    }
  }

  const Entry* find_exact_name(std::string_view name) {
    const auto known = by_name_.find(name);
    const bool is_own = known != by_name_.end() && known->second->descriptor.name == name;
    // A user's op takes precedence over an alias.
    const DifferentialFunction* function = is_own ? nullptr : op_registry().find(name);
    if (function != nullptr)
      return by_name_[std::string(name)] =
                 &generated_entries_.emplace_back(make_registered_entry(*function));
    if (known != by_name_.end()) return known->second;
    if (!name.ends_with(backward_suffix)) return nullptr;
    const std::string_view stem = name.substr(0, name.size() - backward_suffix.size());
    const Entry* forward = stem.ends_with(backward_suffix) ? nullptr : find_exact_name(stem);
    if (forward == nullptr) return nullptr;
    Entry& backward = generated_entries_.emplace_back(make_backward_entry(*forward));
    if (forward->registered != nullptr)
      backward.registered =
          &generated_entries_.emplace_back(make_backward_entry(*forward->registered));
    return by_name_[std::string(name)] = &backward;
  }

  std::mutex mutex_;
  EntryTable table_;
  std::deque<Entry> generated_entries_;
  HashMap<std::string, const Entry*> by_name_;
};

struct CountMismatch {
  std::string_view what;
  Count allowed;
  std::size_t given;
};

std::optional<CountMismatch> find_count_mismatch(const OpDescriptor& op, std::size_t inputs,
                                                 const OpArguments& arguments) {
  for (const CountMismatch& each : {CountMismatch{"inputs", op.inputs, inputs},
                                    {"integer arguments", op.integers, arguments.integers.size()},
                                    {"float arguments", op.floats, arguments.floats.size()},
                                    {"flags", op.flags, arguments.flags.size()}}) {
    if (!each.allowed.allows(each.given)) return each;
  }
  return std::nullopt;
}

}  // namespace

OpDescriptor make_descriptor(std::string name, OpType type, const Counts& counts,
                             std::string arguments) {
  const auto hash = static_cast<std::uint32_t>(absl::ComputeCrc32c(name));
  return {std::move(name),     hash,           type,
          counts.inputs,       counts.outputs, counts.integers,
          counts.floats,       counts.flags,   may_run_in_place(type) && counts.outputs.most == 1,
          std::move(arguments)};
}

Integers Call::get_integers(std::size_t first, std::size_t count) const {
  const Integers& all = arguments.integers;
  const auto rest = std::span(all).subspan(std::min(first, all.size()));
  return {rest.begin(), rest.begin() + static_cast<std::ptrdiff_t>(std::min(count, rest.size()))};
}

bool Call::can_read(std::size_t input) const {
  return read_tensor || inputs[input].kind() == VariableKind::constant;
}

Tensor Call::read_value(std::size_t input) const {
  if (!can_read(input)) fail(ErrorCode::invalid_argument, "input ", input, " must be a constant");
  return inputs[input].kind() == VariableKind::constant ? inputs[input].value()
                                                        : read_tensor(input);
}

Integers Call::read_integers(std::size_t input) const {
  require_indices(inputs[input]);
  return read_value(input).to_vector<std::int64_t>();
}

std::int64_t Call::read_axis(std::size_t input) const {
  const Integers values = read_integers(input);
  if (values.size() != 1)
    fail(ErrorCode::shape_mismatch, "the axis must be one number, not ", format_list(values));
  return values[0];
}

Integers Call::get_axis_list(std::size_t input, std::size_t first) const {
  const Integers axes = get_list(input, first);
  return means_all_axes(axes) ? axis_range(0, inputs[0].shape().rank()) : axes;
}

Axes Call::get_axes(std::size_t input) const {
  Integers axes = get_list(input);
  return means_all_axes(axes) ? Axes() : Axes(std::move(axes));
}

Variables Entry::build(const Call& call) const {
  try {
    Variables results = rule(call);
    std::vector<DType> result_dtypes;
    for (const Variable& result : results) result_dtypes.push_back(result.dtype());
    // The nodes have checked that the other inputs agree. Labels or an axis may precede the
    // operand.
    if (call.inputs.empty() || results.empty()) return results;
    const DType last_dtype = call.inputs.back().dtype();
    const bool is_operand_last = is_integer(call[0].dtype()) && last_dtype == result_dtypes[0];
    const DType operand_dtype = is_operand_last ? last_dtype : call[0].dtype();
    check_dtypes(descriptor.type, {&operand_dtype, 1}, result_dtypes);
    return results;
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(descriptor.name + "(")) throw;
    fail(error.code(), descriptor.name, ": ", error.what());
  }
}

const Entry* find_entry(std::string_view name) { return Catalog::instance().find(name); }

const Entry& get_entry(std::string_view name) {
  if (const Entry* entry = find_entry(name)) return *entry;
  std::vector<std::string_view> names;
  for (const auto& [own, entry] : Catalog::instance().all()) {
    names.push_back(own);
    names.insert(names.end(), entry->descriptor.aliases.begin(), entry->descriptor.aliases.end());
  }
  fail(ErrorCode::not_found, "there is no op named '", name, "'", format_suggestions(name, names));
}

const Entry& select_overload(const Entry& entry, std::size_t inputs, const OpArguments& arguments) {
  if (entry.registered != nullptr && !arguments.attributes.empty())
    return select_overload(*entry.registered, inputs, arguments);
  const std::optional<CountMismatch> mismatch =
      find_count_mismatch(entry.descriptor, inputs, arguments);
  if (entry.registered != nullptr && mismatch &&
      !find_count_mismatch(entry.registered->descriptor, inputs, arguments))
    return *entry.registered;
  if (mismatch) {
    const bool is_short = std::cmp_less(mismatch->given, mismatch->allowed.least);
    fail(ErrorCode::invalid_argument, entry.descriptor.name, " takes at ",
         is_short ? "least " : "most ", is_short ? mismatch->allowed.least : mismatch->allowed.most,
         " ", mismatch->what, ", but was given ", mismatch->given,
         entry.descriptor.arguments.empty() ? "" : ". Its arguments are ",
         entry.descriptor.arguments);
  }
  const std::string_view name = entry.descriptor.name;
  if (!arguments.attributes.empty() &&
      op_registry().find(absl::StripSuffix(name, backward_suffix)) == nullptr)
    fail(ErrorCode::invalid_argument, name, " takes positional arguments only");
  return entry;  // NOLINT(bugprone-return-const-ref-from-parameter): entries are never freed.
}

Entry& EntryTable::add(std::string_view names, OpType type, Counts counts,
                       std::string_view arguments, std::function<Results(const Call&)> rule) {
  const std::vector<std::string> all = absl::StrSplit(names, ' ');
  entries.push_back(
      {make_descriptor(all[0], type, counts, std::string(arguments)), std::move(rule)});
  entries.back().descriptor.aliases.assign(all.begin() + 1, all.end());
  return entries.back();
}

DType get_dtype_from_code(std::int64_t code) {
  using enum DType;
  constexpr std::array<std::pair<std::int64_t, DType>, 13> codes{{{1, boolean},
                                                                  {3, f16},
                                                                  {5, f32},
                                                                  {6, f64},
                                                                  {7, i8},
                                                                  {8, i16},
                                                                  {9, i32},
                                                                  {10, i64},
                                                                  {11, u8},
                                                                  {12, u16},
                                                                  {13, u32},
                                                                  {14, u64},
                                                                  {17, bf16}}};
  for (const auto [known, dtype] : codes) {
    if (known == code) return dtype;
  }
  fail(ErrorCode::dtype_mismatch, "no dtype has the code ", code);
}

}  // namespace gradgraph::samediff

namespace gradgraph {

const OpDescriptor& describe_op(std::string_view name) {
  return samediff::get_entry(name).descriptor;
}

std::vector<OpDescriptor> op_descriptors() {
  std::vector<OpDescriptor> descriptors;
  for (const auto& [name, entry] : samediff::Catalog::instance().all())
    descriptors.push_back(entry->descriptor);
  return descriptors;
}

}  // namespace gradgraph
