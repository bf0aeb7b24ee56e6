// The gradient of a scan is a scan in the other direction. Each step builds the forward step again
// from the saved values, and differentiates it.

#include "base/hash_map.h"
#include "graph/body.h"
#include "ops/arithmetic.h"
#include "ops/linear_algebra.h"
#include "ops/rules.h"
#include "ops/scan.h"
#include "ops/scan_node.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

/// matmul(left^T, right), where both matrices change from step to step.
struct MatmulTerm {
  Variable left;
  Variable right;
};

/// Partitions the terms of `sum` into matmuls and `others`. The sum of a matmul over all steps is
/// one large matmul after the loop, which is much faster than adding to a matrix in each step.
void collect_terms(const Variable& sum, std::vector<MatmulTerm>& matmul_terms, Variables& others) {
  std::vector<std::pair<Variable, bool>> pending{{sum, false}};
  int remaining_sums = 64;  // Shared terms could otherwise be visited exponentially often.
  while (!pending.empty()) {
    const auto [term, transposed] = pending.back();
    pending.pop_back();
    const Node node = term.producer().value_or(Node());
    const auto is = [&](std::string_view name) {
      return node.function != nullptr && node.function->name == name &&
             std::ranges::all_of(node.inputs, [](const Variable& x) {
               return x.shape().has_rank() && x.shape().rank() == 2;
             });
    };
    if (is("matrix_transpose")) {
      pending.emplace_back(node.inputs[0], !transposed);
    } else if (is("matmul")) {
      MatmulTerm matmul_term{matrix_transpose(node.inputs[0]), node.inputs[1]};
      if (transposed) std::swap(matmul_term.left, matmul_term.right);
      matmul_terms.push_back(std::move(matmul_term));
    } else if (is("add") && always_equal(node.shape(0), node.shape(1)) && remaining_sums-- > 0) {
      for (const Variable& input : node.inputs) pending.emplace_back(input, transposed);
    } else {
      others.push_back(transposed ? matrix_transpose(term) : term);
    }
  }
}

class ScanGradient {
 public:
  explicit ScanGradient(const DiffContext& context)
      : context_(context), forward_(context), results_(forward_.body.outputs()) {
    for (std::size_t i = 0; i < context.inputs.size(); ++i) {
      const bool is_carry = i < forward_.carries;
      if (is_carry ? is_floating(context.dtype(i)) : context.wanted[i])
        targets_.push_back({.input = i});
    }
    for (Target& target : targets_) {
      if (forward_.is_sequence(target.input)) continue;
      const Variable& last =
          target.input < forward_.carries ? context.upstreams[target.input] : Variable();
      target.carry = initial_.size();
      initial_.push_back(last.defined() ? last : zeros_like(context.inputs[target.input]));
    }
    // The backward step reads the forward sequences, all stacked outputs, and their gradients.
    const auto first_sequence =
        context.inputs.begin() + static_cast<std::ptrdiff_t>(forward_.carries);
    sequences_.assign(first_sequence,
                      first_sequence + static_cast<std::ptrdiff_t>(forward_.sequences));
    for (std::size_t i = forward_.carries; i < results_.size(); ++i) {
      saved_.try_emplace(results_[i].index(), sequences_.size());
      sequences_.push_back(context.outputs[i]);
    }
    for (std::size_t i = forward_.carries; i < results_.size(); ++i) {
      if (context.upstreams[i].defined()) sequences_.push_back(context.upstreams[i]);
    }
  }

  Variables build() {
    const ScanResult result =
        scan([&](const Variables& carries,
                 const Variables& elements) { return step(carries, elements); },
             initial_, sequences_, {.reverse = !forward_.reverse});
    Variables gradients(context_.inputs.size());
    for (const Target& target : targets_) {
      Variable& gradient = gradients[target.input];
      if (forward_.is_sequence(target.input)) {
        gradient = result.outputs[target.first_output];
        continue;
      }
      gradient = result.carries[target.carry];
      for (std::size_t i = 0; i < target.matmul_terms; ++i) {
        const auto rows = [&](std::size_t side) {
          return flatten(result.outputs[target.first_output + 2 * i + side], -1);
        };
        gradient += matmul(matrix_transpose(rows(0)), rows(1));
      }
    }
    return gradients;
  }

 private:
  /// An input whose gradient the backward scan computes, and its indices in that scan's results.
  struct Target {
    std::size_t input = 0;
    std::size_t carry = 0;
    std::size_t first_output = 0;
    std::size_t matmul_terms = 0;
  };

  Variables forward_arguments(const Graph& body, const Variables& elements) const {
    const Variables placeholders = forward_.body.placeholders();
    Variables arguments;
    for (std::size_t i = 0; i < context_.inputs.size(); ++i) {
      if (i < forward_.carries) {
        const auto saved = saved_.find(placeholders[i].index());
        if (saved == saved_.end())
          fail(ErrorCode::not_differentiable,
               "scan gradient: the body does not save the per-iteration input of carry ", i);
        arguments.push_back(identity(elements[saved->second]));
      } else {
        arguments.push_back(identity(forward_.is_sequence(i)
                                         ? elements[i - forward_.carries]
                                         : GraphData::of(body).capture(context_.inputs[i])));
      }
    }
    return arguments;
  }

  ScanResult step(const Variables& carries, const Variables& elements) {
    const LocationScope location(context_.location);
    const Graph body = (carries.empty() ? elements : carries)[0].graph();
    const Variables arguments = forward_arguments(body, elements);
    const Variables results = inline_body(
        forward_.body, body, arguments, [&](const Variable& original, const Variable& copy) {
          const auto saved = saved_.find(original.index());
          const bool costly = saved != saved_.end() && original.producer().value().function->costly;
          return costly ? make("recall", {copy, elements[saved->second]}) : copy;
        });

    Variables upstreams(results.size());
    Variables target_arguments;
    for (const Target& target : targets_) {
      if (target.input < forward_.carries) upstreams[target.input] = carries[target.carry];
      target_arguments.push_back(arguments[target.input]);
    }
    std::size_t next_element = forward_.sequences + results.size() - forward_.carries;
    for (std::size_t i = forward_.carries; i < results.size(); ++i) {
      if (context_.upstreams[i].defined()) upstreams[i] = elements[next_element++];
    }

    const Variables gradients = context_.differentiate(results, upstreams, target_arguments);
    ScanResult next{carries};
    for (std::size_t i = 0; i < targets_.size(); ++i)
      route_gradient(targets_[i], gradients[i], target_arguments[i], next);
    return next;
  }

  /// Routes one step's gradient to the previous step, to a stacked output, or into a running sum.
  void route_gradient(Target& target, const Variable& gradient, const Variable& argument,
                      ScanResult& next) const {
    target.first_output = next.outputs.size();
    if (target.input < forward_.carries) {
      next.carries[target.carry] = gradient.defined() ? gradient : zeros_like(argument);
    } else if (forward_.is_sequence(target.input)) {
      next.outputs.push_back(gradient.defined() ? gradient : zeros_like(argument));
    } else if (gradient.defined()) {
      std::vector<MatmulTerm> matmul_terms;
      Variables others;
      collect_terms(gradient, matmul_terms, others);
      for (const Variable& term : others) next.carries[target.carry] += term;
      for (const MatmulTerm& matmul_term : matmul_terms)
        next.outputs.insert(next.outputs.end(), {matmul_term.left, matmul_term.right});
      target.matmul_terms = matmul_terms.size();
    }
  }

  const DiffContext& context_;
  ScanNode forward_;
  Variables results_;
  std::vector<Target> targets_;
  Variables initial_;
  Variables sequences_;
  /// For each forward body variable that was stacked, its index in `sequences_`.
  HashMap<int, std::size_t> saved_;
};

}  // namespace

Variables differentiate_scan(const DiffContext& context) { return ScanGradient(context).build(); }

}  // namespace gradgraph
