#pragma once

#include "compiler/graph/graph.h"

// From text in the operator language to graphs. Everything here throws InputError, which gives
// `name`, the line and the column, and shows the source span.
namespace opsmith {

struct SourceFile;

// A file of users' operators and rewrite rules.
class Rules {
 public:
  Rules() = default;
  Rules(const std::string& name, const std::string& text);

  // Lets `graph`'s nodes name the file's operators; see Graph::knows.
  void declare(Graph& graph) const;
  // Runs each rule over the graph once, in order, and adds to its notices how often it matched.
  void apply(Graph& graph) const;

 private:
  std::shared_ptr<const SourceFile> file_;
};

struct ParseOptions {
  // Values for the names in declared shapes, and shapes that replace those of the named inputs.
  NamedSizes dims;
  std::map<std::string, Shape> shapes;
  // The text may call these operators. The rules are applied after the text's own.
  Rules rules;
};

// Whether another of `dims` is arithmetic on the dimension of this name.
bool derives_another(const std::string& name, const NamedSizes& dims);

// Takes an expression or the text of an .op file. `name` is empty for an expression.
Graph parse_graph(const std::string& name, const std::string& text,
                  const ParseOptions& options = {});

}  // namespace opsmith
