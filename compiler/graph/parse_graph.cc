#include "compiler/graph/parse_graph.h"

#include <algorithm>
#include <set>

#include "compiler/graph/pattern.h"
#include "compiler/graph/scope.h"
#include "compiler/graph/user_operator.h"
#include "compiler/language/limits.h"
#include "compiler/operators/builder.h"

namespace opsmith {
namespace {

using Kind = Statement::Kind;

void collect_names(const Syntax& syntax, std::set<std::string>& names) {
  if (syntax.kind == Syntax::Kind::name) names.insert(syntax.text);
  for (const Syntax& arg : syntax.args) collect_names(arg, names);
}

// A mistake on the right of a rule is reported even if the rule matches nothing.
void check_replacement(const Syntax& syntax, const Graph& graph,
                       const std::set<std::string>& bound) {
  if (syntax.kind == Syntax::Kind::name && !number_named(syntax, {}) &&
      (syntax.text == "_" || !bound.contains(syntax.text))) {
    fail_at(syntax.span, "the pattern does not bind '{}'", syntax.text);
  }
  if (syntax.kind == Syntax::Kind::call && !parse_dtype(syntax.text)) {
    parameters_of(graph, syntax.text, syntax.span);
  }
  for (const Syntax& arg : syntax.args) {
    if (arg.kind != Syntax::Kind::keyword) check_replacement(arg, graph, bound);
  }
}

void replace_match(Rewriter& rewriter, const Node& node, const Syntax& replacement, Match match) {
  Scope scope{
      rewriter.graph, std::move(match.tensors), std::move(match.attributes), {}, node.place};
  try {
    const int result = scope.evaluate(replacement)[0];
    const TensorType& before = rewriter.graph.values[node.outputs[0]].type;
    const TensorType& after = rewriter.graph.values[result].type;
    if (after != before) {
      fail_at(replacement.span, "this gives {}, but what it replaces is {}", to_string(after),
              to_string(before));
    }
    rewriter.replace(node.outputs[0], result);
  } catch (const SourceError& error) {
    const std::string& name = rewriter.graph.values[node.outputs[0]].name;
    throw SourceError("{}\n  in rewriting {}{} at {}", error.what(), node.op,
                      name.empty() ? "" : " '" + name + "'", node.place);
  }
}

// For a pattern that matched nothing.
std::string nearest_miss(Graph& graph, const Pattern& pattern, const std::string& op) {
  std::string text = fmt::format("the graph has no {} when rules run", op);
  int most = 0;
  Rewriter::run(graph, [&](Rewriter& rewriter, const Node& node) {
    if (node.op != op || node.formula) return;
    const auto [agreements, reason] = pattern.shortfall(rewriter, node);
    if (agreements <= most) return;
    most = agreements;
    text = fmt::format("the nearest is at {}, but {}", node.place,
                       reason.empty() ? "a repeated name stands for different things" : reason);
  });
  return text;
}

void apply_rule(Graph& graph, const Statement& rule) {
  const Pattern pattern(rule.items[0], graph);
  std::set<std::string> bound;
  collect_names(rule.items[0], bound);
  check_replacement(rule.value, graph, bound);
  int count = 0;
  Rewriter::run(graph, [&](Rewriter& rewriter, const Node& node) {
    std::optional<Match> match = pattern.match(rewriter, node);
    if (!match) return;
    ++count;
    replace_match(rewriter, node, rule.value, *std::move(match));
  });
  const std::string subject =
      fmt::format("{}: the rule for {}", place_of(rule.span), operator_of(rule.items[0]));
  const std::string miss =
      count == 0 ? nearest_miss(graph, pattern, operator_of(rule.items[0])) : "";
  graph.notices.push_back(
      count == 0 ? fmt::format("warning: {} matched nothing; {}", subject, miss)
                 : fmt::format("{} matched {} time{}", subject, count, count == 1 ? "" : "s"));
}

void apply_rules(Graph& graph, const SourceFile& file) {
  int count = 0;
  for (const Statement& statement : file.statements) {
    if (statement.kind != Kind::rule) continue;
    if (++count > kMaxRules) {
      fail_at(statement.span, "more than {} rules, which is the limit", kMaxRules);
    }
    apply_rule(graph, statement);
  }
}

// Builds the graph of an expression or of an .op file.
class FileReader {
 public:
  FileReader(Graph& graph, const ParseOptions& options)
      : graph_(graph), dims_(options.dims), shapes_(options.shapes), scope_{graph} {
    scope_.unnamed.emplace();
    for (const auto& [name, extent] : options.dims) scope_.known[name] = extent;
  }

  void read(const SourceFile& file) {
    const Statement* last = nullptr;
    for (const Statement& statement : file.statements) {
      if (statement.kind != Kind::op && statement.kind != Kind::rule) last = &statement;
    }
    for (const Statement& statement : file.statements) run(statement, &statement == last);
    if (graph_.outputs.empty()) {
      fail_at(last != nullptr ? last->span : file.end,
              "there is no result; name one with 'output y', or end with an expression");
    }
    if (!shapes_.empty()) {
      throw InputError("--shape: no 'input' statement declares '{}'", shapes_.begin()->first);
    }
    name_operands();
    graph_.dimensions = dimensions_of(dims_);
  }

 private:
  void run(const Statement& statement, bool is_last) {
    if (statement.kind == Kind::op) {
      declare_operator(graph_.operators, statement);
    } else if (statement.kind == Kind::dimension) {
      declare_dimension(statement);
    } else if (statement.kind == Kind::declaration) {
      scope_.bind(statement.name, scope_.declare(declared_type(statement)));
    } else if (statement.kind == Kind::results) {
      for (const Syntax& name : statement.items) add_output(name);
    } else if (statement.kind == Kind::expression && is_last && graph_.outputs.empty()) {
      add_results(statement.value);
    } else if (statement.kind != Kind::rule) {
      scope_.run(statement);
    }
  }

  // --dim takes its place.
  void declare_dimension(const Statement& statement) {
    const Syntax& name = statement.name;
    if (dims_.contains(name.text)) return;
    if (scope_.known.contains(name.text) || scope_.tensors.contains(name.text))
      fail_at(name.span, "'{}' is already defined", name.text);
    const Size least = evaluate_integer(statement.items[0], scope_.known);
    const Size most = evaluate_integer(statement.items[1], scope_.known);
    try {
      scope_.known[name.text] = dims_[name.text] = dimension_named(name.text, least, most);
    } catch (const InputError& error) {
      fail_at(statement.span, error.what());
    }
  }

  Syntax declared_type(const Statement& declaration) {
    Syntax type = declaration.value;
    if (type.kind != Syntax::Kind::type) return type;
    if (const auto given = shapes_.extract(declaration.name.text)) {
      type.args.clear();
      for (const int64_t extent : given.mapped()) {
        type.args.push_back({.span = type.span, .integer = extent});
      }
    }
    return type;
  }

  void add_output(const Syntax& name) {
    if (!output_names_.insert(name.text).second) {
      fail_at(name.span, "'{}' is already an output", name.text);
    }
    graph_.outputs.push_back({name.text, scope_.evaluate(name)[0]});
  }

  // The first result is y, and the others have their operator's names for them.
  void add_results(const Syntax& expression) {
    for (const int value : scope_.evaluate(expression)) {
      const size_t slot = graph_.outputs.size();
      std::string name = "y";
      if (slot > 0) {
        const Node& node = graph_.nodes.back();
        name = node.body ? node.body->outputs[slot].name
                         : definition_of(node).buffers[definition_of(node).results()[slot]].name;
      }
      graph_.outputs.push_back({unused_name(name, output_names_), value});
      if (graph_.values[value].source == Value::Source::computed) {
        graph_.values[value].name = graph_.outputs.back().name;
      }
    }
  }

  void name_operands() {
    std::set<std::string> taken = output_names_;
    for (const auto& [name, value] : scope_.tensors) taken.insert(name);
    for (const auto& [value, parameter] : *scope_.unnamed) {
      std::string& name = graph_.values[value].name;
      if (name.empty()) name = unused_name(parameter, taken);
    }
  }

  // x, x2, x3 and so on.
  std::string unused_name(const std::string& base, std::set<std::string>& taken) {
    std::string name = base;
    while (!taken.insert(name).second) name = base + std::to_string(++repeats_[base] + 1);
    return name;
  }

  Graph& graph_;
  NamedSizes dims_;
  std::map<std::string, Shape> shapes_;
  Scope scope_;
  std::set<std::string> output_names_;
  std::map<std::string, int> repeats_;
};

void require_dims_used(const SourceFile& file, const NamedSizes& dims) {
  if (dims.empty()) return;
  std::set<std::string> names;
  for (const Statement& statement : file.statements) {
    if (statement.kind == Kind::dimension) names.insert(statement.name.text);
    collect_names(statement.value, names);
    for (const Syntax& item : statement.items) collect_names(item, names);
  }
  for (const auto& [name, extent] : dims) {
    require(names.contains(name) || derives_another(name, dims),
            "--dim: the workload has no dimension '{}'", name);
  }
}

}  // namespace

Rules::Rules(const std::string& name, const std::string& text)
    : file_(std::make_shared<const SourceFile>(parse_source(name, text))) {
  for (const Statement& statement : file_->statements) {
    if (statement.kind != Kind::op && statement.kind != Kind::rule) {
      fail_at(statement.span, "a rules file holds only 'op' and 'rule' statements");
    }
  }
}

void Rules::declare(Graph& graph) const {
  if (!file_) return;
  for (const Statement& statement : file_->statements) {
    if (statement.kind == Kind::op) declare_operator(graph.operators, statement);
  }
}

void Rules::apply(Graph& graph) const {
  if (!file_) return;
  const std::string& name = file_->end.source->name;
  if (file_->statements.empty() && !name.empty()) {
    graph.notices.push_back(fmt::format("warning: {} has no operators and no rules", name));
  }
  apply_rules(graph, *file_);
}

bool derives_another(const std::string& name, const NamedSizes& dims) {
  return std::ranges::any_of(dims, [&](const auto& other) {
    return other.first != name &&
           std::ranges::count(other.second.dimensions(), name, &Dimension::name) != 0;
  });
}

Graph parse_graph(const std::string& name, const std::string& text, const ParseOptions& options) {
  const SourceFile file = parse_source(name, text);
  Graph graph;
  options.rules.declare(graph);
  FileReader(graph, options).read(file);
  require_dims_used(file, options.dims);
  apply_rules(graph, file);
  options.rules.apply(graph);
  return graph;
}

}  // namespace opsmith
