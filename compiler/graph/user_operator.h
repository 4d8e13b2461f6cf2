#pragma once

#include "compiler/graph/graph.h"

namespace opsmith {

// An `op` statement.
struct UserOperator {
  Statement statement;
  // Those that its body calls. They were declared earlier, so there is no recursion.
  UserOperators callees;
  std::vector<std::string> operands;
  // Of the body with every call expanded: its terms, and how deeply they nest.
  int64_t size = 0;
  int depth = 0;
};

// Adds an `op` statement to `operators`. Throws InputError.
void declare_operator(UserOperators& operators, const Statement& statement);

// The operator's body for these operands, to be used in `caller`. Fills in the attributes'
// defaults. Throws InputError.
std::shared_ptr<const Graph> instantiate(Graph& caller, const UserOperator& op,
                                         const std::vector<std::optional<TensorType>>& operands,
                                         Attributes& attributes);

// Replaces each call of a user's operator by its body.
void expand_user_operators(Graph& graph);

}  // namespace opsmith
