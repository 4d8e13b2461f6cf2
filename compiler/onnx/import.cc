#include "compiler/onnx/import.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/base/error.h"
#include "compiler/graph/user_operator.h"
#include "compiler/onnx/input_shapes.h"
#include "compiler/onnx/translation.h"

namespace opsmith {
namespace {

constexpr int64_t kNewestOpset = 29;
// A model with such a node has its calls of users' operators expanded before rules run.
constexpr std::string_view kInlineDomain = "opsmith.inline";
// The nodes of a model's subgraphs, counted each time that a loop repeats them.
constexpr int kMaxUnrolledNodes = 4 * kMaxNodes;

// The names of one graph, or of one run of a subgraph.
struct Scope {
  const OnnxGraph& graph;
  Scope* outer = nullptr;
  std::map<std::string, std::optional<int>> values;
};

// A subgraph reads a tensor that depends on something refused.
struct Abandoned : std::exception {};

// Goes on after a refusal, so that the user sees every unsupported node at once. What depends on a
// refused node has no types to work from, and only its operator and attribute names are checked.
class Importer {
 public:
  Importer(const OnnxModel& model, Graph& graph) : model_(model), graph_(graph), build_(graph) {}

  void run(const NamedSizes& dims, const std::map<std::string, Shape>& shapes) {
    std::optional<std::vector<Shape>> bound;
    attempt("", [&] { bound = input_shapes(model_.inputs, dims, shapes); });
    for (size_t i = 0; i < model_.inputs.size(); ++i) {
      const OnnxPort& input = model_.inputs[i];
      attempt(fmt::format("input '{}'", input.name),
              [&] { add_input(input, bound ? &(*bound)[i] : nullptr); });
    }
    for (const OnnxNode& node : model_.nodes) attempt(node.place, [&] { add_node(top_, node); });
    for (const OnnxPort& output : model_.outputs) {
      attempt(fmt::format("output '{}'", output.name), [&] { add_output(output); });
    }
    if (!refusals_.empty()) throw InputError(fmt::format("{}", fmt::join(refusals_, "\n")));
  }

 private:
  void attempt(const std::string& place, const std::function<void()>& step) {
    build_.set_place(place);
    try {
      step();
    } catch (const InputError& error) {
      // A size that cannot vary does not know its node.
      const bool is_placed = std::string_view(error.what()).starts_with(build_.place());
      refusals_.push_back(is_placed ? error.what() : build_.place() + ": " + error.what());
    } catch (const Abandoned&) {
      return;
    }
  }

  // Returns whether the name is new.
  static bool declare(Scope& scope, const std::string& name) {
    return !scope.graph.initializers.contains(name) &&
           scope.values.emplace(name, std::nullopt).second;
  }

  // Nothing for a tensor that depends on something refused.
  std::optional<int> find(Scope& scope, const std::string& name) {
    if (const auto found = scope.values.find(name); found != scope.values.end())
      return found->second;
    const auto initializer = scope.graph.initializers.find(name);
    if (initializer != scope.graph.initializers.end())
      return scope.values[name] = build_.weight(initializer->second, name);
    if (scope.outer == nullptr) {
      build_.refuse("tensor '{}' is not an input, an initializer or an earlier node's output",
                    name);
    }
    return find(*scope.outer, name);
  }

  void add_input(const OnnxPort& input, const Shape* shape) {
    if (!declare(top_, input.name)) build_.refuse("it is declared twice");
    if (input.name.empty()) build_.refuse("it has no name");
    if (!input.is_tensor) build_.refuse("only dense tensors are supported");
    const DType dtype = build_.supported(input.element, "its elements");
    if (shape != nullptr) top_.values[input.name] = build_.input(input.name, {dtype, *shape});
  }

  void check_form(const OnnxNode& node, const Translation& translation) const {
    if (model_.opset < translation.first_opset) {
      build_.refuse("it is supported from opset {} on, and the model has opset {}",
                    translation.first_opset, model_.opset);
    }
    for (const std::string& name : node.attribute_names) {
      if (std::ranges::count(translation.attributes, name) == 0) {
        build_.refuse("the attribute '{}' is not supported{}", name,
                      model_.opset < 6 ? "; export the model with opset 6 or later" : "");
      }
      if (std::ranges::count(node.attribute_names, name) > 1) {
        build_.refuse("the attribute '{}' is given twice", name);
      }
    }
    if (node.inputs.size() > translation.max_inputs) {
      build_.refuse("it has {} inputs, and takes at most {}", node.inputs.size(),
                    translation.max_inputs);
    }
  }

  void check_users_operator(const OnnxNode& node) const {
    if (graph_.operators.contains(node.op_type)) return;
    if (node.domain.empty()) build_.refuse("this operator is not supported");
    build_.refuse(
        "this operator of domain '{}' needs a definition: write `op {}` in a --rules file",
        node.domain, node.op_type);
  }

  void declare_outputs(Scope& scope, const OnnxNode& node) {
    const std::string* repeated = nullptr;
    for (const std::string& name : node.outputs) {
      if (!name.empty() && !declare(scope, name)) repeated = &name;
    }
    if (repeated != nullptr) build_.refuse("its output '{}' is already defined", *repeated);
    if (node.outputs.empty()) build_.refuse("it has no outputs");
  }

  std::optional<std::vector<int>> find_inputs(Scope& scope, const OnnxNode& node) {
    std::vector<int> inputs;
    for (const std::string& name : node.inputs) {
      if (!name.empty() && std::ranges::count(node.outputs, name) > 0) {
        build_.refuse("it reads its own output '{}'", name);
      }
      const std::optional<int> value = name.empty() ? -1 : find(scope, name);
      if (!value) return std::nullopt;
      inputs.push_back(*value);
    }
    return inputs;
  }

  Results run_subgraph(Scope& outer, const OnnxGraph& graph, const std::vector<int>& inputs) {
    if (inputs.size() != graph.inputs.size())
      build_.refuse("its subgraph has {} inputs, and needs {}", graph.inputs.size(), inputs.size());
    unrolled_nodes_ += std::ssize(graph.nodes) + 1;
    if (unrolled_nodes_ > kMaxUnrolledNodes)
      build_.refuse("the model's loops unroll to more than {} nodes", kMaxUnrolledNodes);
    Scope scope{graph, &outer};
    for (size_t i = 0; i < inputs.size(); ++i) scope.values[graph.inputs[i].name] = inputs[i];
    const std::string place = build_.place();
    for (const OnnxNode& node : graph.nodes) {
      build_.set_place(fmt::format("{}, in {}", node.place, place));
      add_node(scope, node);
    }
    build_.set_place(place);
    Results results;
    for (const OnnxPort& output : graph.outputs) {
      const std::optional<int> value = find(scope, output.name);
      if (!value) throw Abandoned();
      results.push_back(*value);
    }
    return results;
  }

  void check_sequences(const std::vector<int>& inputs, size_t allowed) const {
    for (size_t i = allowed; i < inputs.size(); ++i) {
      if (build_.is_sequence(inputs[i])) build_.refuse("input {} must not be a sequence", i);
    }
  }

  void add_node(Scope& scope, const OnnxNode& node) {
    declare_outputs(scope, node);
    const bool is_users = !node.domain.empty() && graph_.operators.contains(node.op_type);
    const Translation* translation =
        is_users ? nullptr : find_translation(node.domain, node.op_type, model_.opset);
    if (translation != nullptr) {
      check_form(node, *translation);
    } else {
      check_users_operator(node);
    }
    const std::optional<std::vector<int>> inputs = find_inputs(scope, node);
    if (!inputs) return;
    check_sequences(*inputs, translation != nullptr ? translation->sequence_inputs : 0);

    const NodeView view(
        node, model_.opset, *inputs, build_,
        [&](const OnnxGraph& graph, const std::vector<int>& values) {
          return run_subgraph(scope, graph, values);
        },
        &scope.graph);
    const size_t first_new_value = graph_.values.size();
    const Results results = translation != nullptr
                                ? translation->translate(view, build_)
                                : build_.call(node.op_type, *inputs, view.attributes());
    if (view.wanted_outputs() > results.size()) {
      build_.refuse("it has {} outputs, and only {} can be computed", view.wanted_outputs(),
                    results.size());
    }
    for (size_t i = 0; i < view.wanted_outputs(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (results[i] < 0) build_.refuse("its output '{}' cannot be computed", node.outputs[i]);
      scope.values[node.outputs[i]] = results[i];
      if (results[i] >= first_new_value) graph_.values[results[i]].name = node.outputs[i];
    }
  }

  void add_output(const OnnxPort& output) {
    if (!output_names_.insert(output.name).second) return;
    const std::optional<int> value = find(top_, output.name);
    if (!value) return;
    if (build_.is_sequence(*value)) build_.refuse("only dense tensors are supported");
    const TensorType type = build_.type(*value);
    if (output.element.code != 0 && output.element.dtype() != type.dtype) {
      build_.refuse("it is declared as {}, but computed as {}", output.element.name(),
                    to_string(type));
    }
    // Exporters leave stale shapes behind, and other runtimes go on too.
    if (!fits(type.shape, output)) {
      graph_.notices.push_back(fmt::format("output '{}' is declared as {}, but computed as {}",
                                           output.name, declared_shape(output),
                                           to_string(type.shape)));
    }
    graph_.outputs.push_back({output.name, *value});
  }

  const OnnxModel& model_;
  Graph& graph_;
  GraphBuilder build_;
  Scope top_{model_};
  int64_t unrolled_nodes_ = 0;
  std::set<std::string> output_names_;
  std::vector<std::string> refusals_;
};

}  // namespace

void import_onnx(const OnnxModel& model, const NamedSizes& dims,
                 const std::map<std::string, Shape>& shapes, Graph& graph) {
  if (model.outputs.empty()) throw InputError("the model has no outputs");
  if (model.opset > kNewestOpset) {
    graph.notices.push_back(
        fmt::format("the model has opset {}, and is read as opset {}", model.opset, kNewestOpset));
  }
  graph.dimensions = dimensions_of(dims);
  Importer(model, graph).run(dims, shapes);
  if (std::ranges::count(model.nodes, kInlineDomain, &OnnxNode::domain) > 0) {
    expand_user_operators(graph);
  }
  remove_unused(graph);
}

}  // namespace opsmith
