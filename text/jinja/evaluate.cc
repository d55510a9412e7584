#include "text/jinja/evaluate.h"

#include <span>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace plimsoll::jinja {
namespace {

List EvaluateAll(const std::vector<Expression>& expressions, const Scope& scope) {
  List values;
  values.reserve(expressions.size());
  for (const Expression& expression : expressions) values.push_back(Evaluate(expression, scope));
  return values;
}

Value EvaluateDict(const Expression& literal, const Scope& scope) {
  const List parts = EvaluateAll(literal.operands, scope);
  Dict dict;
  for (size_t i = 0; i < parts.size(); i += 2) dict.Set(parts[i], parts[i + 1]);
  return Value(std::move(dict));
}

Arguments EvaluateArguments(const Expression& call, const Scope& scope) {
  Arguments arguments;
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    const Value value = Evaluate(argument, scope);
    if (argument.kind == Expression::kKeyword) {
      arguments.named.Set(argument.name, value);
    } else if (argument.kind != Expression::kSpread) {
      arguments.positional.push_back(value);
    } else if (argument.name == "**") {
      for (const auto& [key, item] : value.dict().entries()) arguments.named.Set(key, item);
    } else {
      const Value all = Iterate(value);
      arguments.positional.insert(arguments.positional.end(), all.items().begin(),
                                  all.items().end());
    }
    if (arguments.positional.size() + arguments.named.entries().size() > kMaxArguments) {
      FailLimit(kMaxArguments, "arguments");
    }
  }
  Budget::Spend(arguments.positional.size());
  return arguments;
}

Value EvaluateBuiltin(const Expression& expression, const Scope& scope) {
  const Value subject = Evaluate(expression.operands[0], scope);
  const Arguments arguments = EvaluateArguments(expression, scope);
  if (expression.kind == Expression::kFilter)
    return ApplyFilter(expression.name, subject, arguments);
  return Value(ApplyTest(expression.name, subject, arguments));
}

Value EvaluateChain(const Expression& chain, const Scope& scope) {
  Value left = Evaluate(chain.operands[0], scope);
  for (size_t i = 0; i < chain.operators.size(); ++i) {
    Value right = Evaluate(chain.operands[i + 1], scope);
    Value result = chain.operators[i](left, right);
    if (chain.kind == Expression::kArithmetic) {
      left = std::move(result);
    } else if (IsTrue(result)) {
      left = std::move(right);
    } else {
      return result;
    }
  }
  return chain.kind == Expression::kArithmetic ? left : Value(true);
}

Value EvaluateSubscript(const Expression& subscript, const Scope& scope) {
  const List parts = EvaluateAll(subscript.operands, scope);
  if (subscript.kind == Expression::kItem) return GetItem(parts[0], parts[1]);
  return Slice(parts[0], parts[1], parts[2], parts[3]);
}

// Whether a call is `holder.list.append(..)` or `holder.list.pop(..)`, of a list in a namespace.
// Jinja's sandbox refuses both, but llama.cpp's templates for Kimi keep a queue in this way.
bool ChangesHeldList(const Expression& method, const Scope& scope) {
  if (method.kind != Expression::kAttribute || (method.name != "append" && method.name != "pop"))
    return false;
  const Expression& list = method.operands[0];
  return list.kind == Expression::kAttribute && list.operands[0].kind == Expression::kVariable &&
         scope.Find(list.operands[0].name).type() == Value::kObject &&
         Evaluate(list, scope).type() == Value::kList;
}

// Lists are immutable, so the namespace is given a changed copy.
Value ChangeHeldList(const Expression& call, const Scope& scope) {
  const Expression& method = call.operands[0];
  const Expression& list = method.operands[0];
  const Arguments arguments = EvaluateArguments(call, scope);
  List items = Evaluate(list, scope).items();
  Value result = Value::None();
  if (method.name == "append") {
    items.push_back(arguments.Require(0, "object"));
  } else {
    const int64_t size = std::ssize(items);
    const int64_t index = arguments.Get(0, "index", Value(int64_t{-1})).integer();
    if (index < -size || index >= size) Fail("cannot pop item {} of a list of {}", index, size);
    const auto item = (index < 0 ? items.end() : items.begin()) + index;
    result = *item;
    items.erase(item);
  }
  scope.Find(list.operands[0].name).object().SetAttribute(list.name, Value(std::move(items)));
  return result;
}

}  // namespace

std::shared_ptr<Scope> Scope::Root(int& run_depth) {
  auto root = std::make_shared<Scope>();
  root->run_depth_ = &run_depth;
  return root;
}

std::shared_ptr<Scope> Scope::Inner() {
  Budget::Spend(2);
  std::shared_ptr<Scope> inner = Root(*run_depth_);
  inner->outer_ = shared_from_this();
  return inner;
}

Value Scope::Find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_.get()) {
    const auto found = scope->variables_.find(name);
    if (found != scope->variables_.end()) return found->second;
    Budget::SpendOnCopy(name.size());
  }
  return {};
}

void Scope::Set(std::string_view name, Value value) {
  Budget::SpendOnCopy(name.size());
  if (variables_.insert_or_assign(name, std::move(value)).second) lease_.Grow(3 * sizeof(Value));
}

Value Evaluate(const Expression& expression, const Scope& scope) {
  const Descent descent(scope.run_depth(), kMaxRunDepth);
  Budget::SpendOnCopy(expression.name.size());
  const auto operand = [&](size_t index) { return Evaluate(expression.operands[index], scope); };
  switch (expression.kind) {
    case Expression::kConstant:
      return expression.constant;
    case Expression::kVariable:
      return scope.Find(expression.name);
    case Expression::kCaptured:
      return scope.Find(kCapturedVariable);
    case Expression::kList:
      return Value(EvaluateAll(expression.operands, scope));
    case Expression::kTuple:
      return Value(EvaluateAll(expression.operands, scope), Value::kTuple);
    case Expression::kDict:
      return EvaluateDict(expression, scope);
    case Expression::kAttribute:
      return GetAttribute(operand(0), expression.name);
    case Expression::kItem:
    case Expression::kSlice:
      return EvaluateSubscript(expression, scope);
    case Expression::kCall:
      return EvaluateCall(expression, scope);
    case Expression::kFilter:
    case Expression::kTest:
      return EvaluateBuiltin(expression, scope);
    case Expression::kNot:
      return Value(!IsTrue(operand(0)));
    case Expression::kNegate:
      return Negate(operand(0));
    case Expression::kAnd:
    case Expression::kOr: {
      const Value left = operand(0);
      return IsTrue(left) == (expression.kind == Expression::kOr) ? left : operand(1);
    }
    case Expression::kArithmetic:
    case Expression::kComparison:
      return EvaluateChain(expression, scope);
    case Expression::kConditional:
      return operand(IsTrue(operand(1)) ? 0 : 2);
    case Expression::kKeyword:
    case Expression::kSpread:
      break;
  }
  return operand(0);
}

Value EvaluateCall(const Expression& call, const Scope& scope, const Value& caller) {
  if (ChangesHeldList(call.operands[0], scope)) return ChangeHeldList(call, scope);
  const Value function = Evaluate(call.operands[0], scope);
  if (function.type() != Value::kObject) {
    Fail("cannot call '{}', which is {}", call.operands[0].name, function.type_name());
  }
  Arguments arguments = EvaluateArguments(call, scope);
  if (caller.defined()) arguments.named.Set("caller", caller);
  return function.object().Call(arguments);
}

void Assign(const Expression& target, const Value& value, Scope& scope) {
  if (target.kind == Expression::kVariable) return scope.Set(target.name, value);
  if (target.kind == Expression::kAttribute) {
    const Value owner = Evaluate(target.operands[0], scope);
    if (owner.type() != Value::kObject) {
      Fail("cannot set '{}' on {}; only a namespace() can change", target.name, owner.type_name());
    }
    return owner.object().SetAttribute(target.name, value);
  }
  const Value all = Iterate(value);
  if (all.items().size() != target.operands.size()) {
    Fail("cannot unpack {} items into {} names", all.items().size(), target.operands.size());
  }
  for (size_t i = 0; i < target.operands.size(); ++i)
    Assign(target.operands[i], all.items()[i], scope);
}

}  // namespace plimsoll::jinja
