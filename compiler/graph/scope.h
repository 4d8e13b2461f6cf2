#pragma once

#include "compiler/graph/graph.h"

namespace opsmith {

// Adds what statements and expressions describe to a graph. Everything throws InputError, with the
// source span.
struct Scope {
  Graph& graph;
  std::map<std::string, int> tensors;
  Attributes known;
  // Set where operands may be written as types. It collects each operand that has no name, with the
  // name of the parameter that it is for.
  std::optional<std::vector<std::pair<int, std::string>>> unnamed;
  // If not empty, the place of every new node.
  std::string place;

  // Takes an assignment or a formula.
  void run(const Statement& statement);
  // The expression's results: one, or all of a call's.
  std::vector<int> evaluate(const Syntax& syntax, const std::string& parameter = "x");
  // Takes a type, or `const` and a type.
  int declare(const Syntax& type);
  void bind(const Syntax& name, int value);
};

// The parameters of a user's operator, or else of a built-in one. Fails for an unknown name.
std::vector<std::string> parameters_of(const Graph& graph, const std::string& op, const Span& span);
// The operator of a call, or of infix or prefix notation.
std::string operator_of(const Syntax& syntax);
// The arguments of a call that are operands, each with its slot.
std::vector<std::pair<size_t, const Syntax*>> operands_of(
    const Syntax& call, const std::vector<std::string>& parameters);
bool is_attribute(const Syntax& arg, const std::vector<std::string>& parameters);

// Unless the graph has it already.
void add_notice(Graph& graph, const std::string& notice);

}  // namespace opsmith
