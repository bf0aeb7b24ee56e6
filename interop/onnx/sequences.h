// ONNX's sequences and optionals, which exist only during an import. Not installed.
#pragma once

#include "base/hash_map.h"
#include "interop/importer.h"

namespace gradgraph::interop {

/// A rule passes a sequence on as a handle: an empty constant, which this table maps to the
/// elements. An empty optional is a handle too, and any other optional is its element.
class SequenceTable {
 public:
  /// `rules` with those for sequences and optionals, which refer to this table and to `importer`.
  ImportRules add_rules(ImportRules rules, Importer& importer);

  bool is_handle(const Variable& variable) const;
  /// Throws if an input is a handle and the node's op takes only tensors.
  void validate_inputs(const ForeignNode& node) const;

 private:
  struct Sequence {
    Variables elements{};
    /// If it is defined, the elements are its chunks along `axis`, whose count is not known yet.
    Variable source{};
    std::int64_t axis = 0;
    Extent chunk_size = 1;
    bool keeps_axis = true;
    bool is_empty_optional = false;
  };

  Variable make_handle(Sequence sequence);
  const Sequence& get_sequence(const Variable& handle) const;
  Variables get_elements(const Variable& handle) const;
  static Extent get_length(const Sequence& sequence);
  static Variable get_chunk(const Sequence& sequence, const Extent& index);

  Variable import_split(ForeignNode& node);
  Variable import_at(ForeignNode& node) const;
  Variable import_edit(ForeignNode& node);
  Variables unroll_loop(ForeignNode& node) const;

  Importer* importer_ = nullptr;
  /// By the handle's index.
  HashMap<int, Sequence> sequences_;
};

}  // namespace gradgraph::interop
