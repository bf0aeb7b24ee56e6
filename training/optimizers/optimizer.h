// Optimizers. Each is a few graph ops, so it is saved with the graph, and so is its state.
// Where PyTorch has one, the formula and the defaults are PyTorch's.
#pragma once

#include <functional>
#include <string>

#include "../../graph/variable.h"
#include "schedule.h"

namespace gradgraph {

/// What an optimizer is given to build the update of one parameter.
class Update {
 public:
  using Next = std::function<Variable(const Variable& old)>;

  Update(const Update&) = delete;
  Update& operator=(const Update&) = delete;

  /// These two are f32 if the parameter is narrower.
  Variable value;
  Variable gradient;
  /// An optimizer sets this if its new value and state are finite whenever the gradient's elements
  /// are below 1e15 in magnitude and the rate below 1000. Otherwise each step checks them, which
  /// takes another pass over their memory.
  bool is_overflow_safe = false;

  /// The number of this update, from 1, as an f64 scalar.
  virtual Variable step() = 0;
  /// This update's learning rate, as a scalar of the value's dtype or of the one given. Decoupled
  /// weight decay uses it too.
  Variable rate(const Schedule& schedule) { return rate(schedule, value.dtype()); }
  virtual Variable rate(const Schedule& schedule, DType dtype) = 0;
  /// Keeps a tensor between steps, of the value's type or of the one given. It starts as zeros, and
  /// each step replaces it with `next(it)`, which is also returned.
  Variable advance(std::string_view slot, const Next& next) {
    return advance(slot, value.type(), next);
  }
  virtual Variable advance(std::string_view slot, const TensorType& type, const Next& next) = 0;

 protected:
  Update() = default;
  ~Update() = default;
};

/// Plain gradient descent.
struct Sgd {
  static constexpr std::string_view name = "sgd";
  Schedule learning_rate = 1e-2;

  Variable operator()(Update& update) const;
};

/// velocity = momentum * velocity + gradient, and the parameter moves by learning_rate * velocity.
struct Momentum {
  static constexpr std::string_view name = "momentum";
  Schedule learning_rate = 1e-2;
  double momentum = 0.9;

  Variable operator()(Update& update) const;
};

/// Momentum that looks ahead: it moves by learning_rate * (gradient + momentum * velocity).
struct Nesterov {
  static constexpr std::string_view name = "nesterov";
  Schedule learning_rate = 1e-2;
  double momentum = 0.9;

  Variable operator()(Update& update) const;
};

/// Moves by the gradient's moving mean over the root of its moving mean square.
struct Adam {
  static constexpr std::string_view name = "adam";
  Schedule learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;

  Variable operator()(Update& update) const;
};

/// Adam, and each step also shrinks the parameter by the fraction learning_rate * weight_decay.
struct AdamW {
  static constexpr std::string_view name = "adamw";
  Schedule learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 1e-2;

  Variable operator()(Update& update) const;
};

/// Adam that divides by the maximum second moment so far.
struct AmsGrad {
  static constexpr std::string_view name = "amsgrad";
  Schedule learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;

  Variable operator()(Update& update) const;
};

/// Adam that divides by a decaying maximum of the gradient's magnitude.
struct AdaMax {
  static constexpr std::string_view name = "adamax";
  Schedule learning_rate = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;

  Variable operator()(Update& update) const;
};

/// Adam with Nesterov's momentum, which grows from beta1 / 2 toward beta1.
struct Nadam {
  static constexpr std::string_view name = "nadam";
  Schedule learning_rate = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double momentum_decay = 4e-3;

  Variable operator()(Update& update) const;
};

/// Adam whose second moment is the gradient's variance about its moving mean.
struct AdaBelief {
  static constexpr std::string_view name = "adabelief";
  Schedule learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-16;

  Variable operator()(Update& update) const;
};

/// Divides the gradient by the root of the sum of its squares so far.
struct AdaGrad {
  static constexpr std::string_view name = "adagrad";
  Schedule learning_rate = 1e-2;
  double epsilon = 1e-10;

  Variable operator()(Update& update) const;
};

/// Scales the gradient by the root mean square of recent updates over that of recent gradients.
struct AdaDelta {
  static constexpr std::string_view name = "adadelta";
  Schedule learning_rate = 1;
  double decay = 0.9;
  double epsilon = 1e-6;

  Variable operator()(Update& update) const;
};

/// Divides the gradient by the root of its moving mean square.
struct RmsProp {
  static constexpr std::string_view name = "rmsprop";
  Schedule learning_rate = 1e-2;
  double decay = 0.99;
  double epsilon = 1e-8;

  Variable operator()(Update& update) const;
};

/// As in SameDiff, it does nothing to the gradient, which is subtracted as it is. To keep a
/// parameter constant, `freeze` it.
struct NoOp {
  static constexpr std::string_view name = "noop";

  Variable operator()(Update& update) const;
};

/// Anything like the structs above: a `name` for its state, and a call that gives the new value.
struct Optimizer {
  template <class Rule>
    requires std::is_invocable_r_v<Variable, const Rule&, Update&>
  /// The rule is called once for each parameter, when a trainer is made, and throws there if a
  /// setting is out of range.
  Optimizer(Rule rule) : name(Rule::name), next_value(std::move(rule)) {}

  std::string name;
  std::function<Variable(Update&)> next_value;
};

}  // namespace gradgraph
