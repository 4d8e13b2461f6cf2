#include "compiler/reference/evaluate.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <numeric>
#include <random>
#include <set>
#include <stdexcept>
#include <unordered_map>

#include "compiler/reference/flat_expr.h"
#include "compiler/reference/reference.h"

namespace opsmith {
namespace {

constexpr int64_t kMostLanes = 128;
constexpr int64_t kPageSize = 64;
// What interpreting one step costs beyond its lanes, in the budget's operations.
constexpr double kStepCost = 4;

// Moves `point` to the next one over `axes`, the last fastest. False after the last point.
bool advance(std::vector<int64_t>& point, const std::vector<int>& axes, const Kernel& kernel) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (++point[*axis] < kernel.axes[*axis].extent) return true;
    point[*axis] = 0;
  }
  return false;
}

// Computes single points of a kernel.
class KernelEvaluator {
 public:
  KernelEvaluator(const Definition& definition, const Kernel& kernel, const Accuracy* accuracy)
      : kernel_(kernel),
        accuracy_(accuracy),
        epilogue_(definition, kernel.epilogue, -1, 1, accuracy != nullptr) {
    for (int axis = 0; axis < kernel.axes.size(); ++axis) {
      (kernel.axes[axis].reduces ? outer_ : spatial_).push_back(axis);
    }
    if (!kernel.body) return;
    const auto longest =
        std::ranges::max_element(outer_, {}, [&](int axis) { return kernel.axes[axis].extent; });
    if (longest != outer_.end()) {
      lane_axis_ = *longest;
      outer_.erase(longest);
    }
    body_.emplace(definition, kernel.body, lane_axis_, std::min(kMostLanes, lane_extent()),
                  accuracy != nullptr);
    product_ = kernel.body->op == Op::guard ? kernel.body->args[0] : kernel.body;
    if (product_->op != Op::mul || !is_float(product_->type)) product_ = nullptr;
    if (accuracy && accuracy->rescales_factors && product_) find_rescaled_factor(definition);
    const Expr identity = identity_of(kernel.reducer, kernel.body->type);
    identity_ = is_float(identity->type) ? Number{.real = identity->real}
                                         : Number{.integer = identity->integer};
  }

  const Kernel& kernel() const { return kernel_; }
  const std::vector<int>& spatial() const { return spatial_; }

  // The reduction axes of `point` must be 0. Adds its work to `spent`.
  Number at(std::vector<int64_t> point, Loader& memory, double& spent) {
    Number total = identity_;
    ReductionError error(kernel_);
    for (bool more = body_.has_value(); more; more = advance(point, outer_, kernel_)) {
      for (int64_t first = 0; first < lane_extent(); first += kMostLanes) {
        const int64_t lanes = std::min(kMostLanes, lane_extent() - first);
        if (lane_axis_ >= 0) point[lane_axis_] = first;
        const std::span<const Number> terms = body_->evaluate(point, lanes, {}, memory);
        total = reduce_lanes(combiner_of(kernel_.reducer), kernel_.body->type, total, terms);
        if (accuracy_) error.add(rescaled_ < 0 ? terms : with_factor_error(terms), total);
        if (accuracy_ && accuracy_->mixing > 0 && product_) {
          error.add_factors(body_->lanes_of(product_->args[0], lanes),
                            body_->lanes_of(product_->args[1], lanes));
        }
        spent += static_cast<double>(body_->size()) * (static_cast<double>(lanes) + kStepCost) / 2;
      }
    }
    if (accuracy_ && body_) total.error = error.bound(total, *accuracy_, product_ != nullptr);
    spent += static_cast<double>(epilogue_.size()) * kStepCost;
    return epilogue_.evaluate(point, 1, total, memory)[0];
  }

 private:
  void find_rescaled_factor(const Definition& definition) {
    for (int side = 0; side < 2; ++side) {
      const Expr& factor = product_->args[side];
      if (factor->op != Op::cast || !is_float(factor->args[0]->type)) continue;
      visit(factor, [&](const Expr& node) {
        if (rescaled_ < 0 && node->buffer >= 0 &&
            definition.buffers[node->buffer].role == Role::temporary) {
          rescaled_ = side;
        }
      });
    }
  }

  // Allows for a step of the factor's type: between normal numbers, and from zero.
  std::span<const Number> with_factor_error(std::span<const Number> terms) {
    const bool is_f16 = product_->args[rescaled_]->args[0]->type == DType::f16;
    const auto factors = body_->lanes_of(product_->args[rescaled_], std::ssize(terms));
    const auto others = body_->lanes_of(product_->args[1 - rescaled_], std::ssize(terms));
    loosened_.assign(terms.begin(), terms.end());
    for (size_t lane = 0; lane < terms.size(); ++lane) {
      const double size = std::abs(factors[lane].real);
      const double step = is_f16 ? size * 0x1p-10 + 0x1p-24 : size * 0x1p-7 + 0x1p-126;
      if (std::isfinite(terms[lane].real)) {
        loosened_[lane].error += step * std::abs(others[lane].real);
      } else if (size <= step && std::isinf(others[lane].real)) {
        loosened_[lane].error = kUnknown;
      }
    }
    return loosened_;
  }

  int64_t lane_extent() const {
    return lane_axis_ < 0 ? 1 : int64_t{kernel_.axes[lane_axis_].extent};
  }

  const Kernel& kernel_;
  const Accuracy* accuracy_;
  // The body's, if it multiplies floats.
  Expr product_;
  // Which of its factors Accuracy::rescales_factors concerns, or -1.
  int rescaled_ = -1;
  std::vector<Number> loosened_;
  std::vector<int> spatial_;
  // The reduction axes, but for the lanes'.
  std::vector<int> outer_;
  int lane_axis_ = -1;
  std::optional<FlatExpr> body_;
  FlatExpr epilogue_;
  Number identity_{};
};

// Computes each element when it is first read, and keeps it.
class Evaluator : public Loader {
 public:
  // Without `accuracy`, errors are not bounded.
  Evaluator(const Definition& definition, const std::vector<Tensor>& operands,
            const Accuracy* accuracy)
      : definition_(definition), buffers_(definition.buffers.size()) {
    const std::vector<int> ids = definition.operands();
    for (size_t i = 0; i < ids.size(); ++i) {
      if (operands.at(i).type() != definition.buffers[ids[i]].type) {
        throw std::logic_error("the wrong type of tensor for " + definition.buffers[ids[i]].name);
      }
      buffers_[ids[i]].given = &operands[i];
    }
    for (const Kernel& kernel : definition.kernels) {
      State& state = buffers_[kernel.output];
      const TensorType& type = definition.buffers[kernel.output].type;
      state.writer.emplace(definition, kernel, accuracy);
      state.in_order = kernel.store.size() == state.writer->spatial().size();
      for (int axis = 0; state.in_order && axis < kernel.store.size(); ++axis) {
        state.in_order = kernel.store[axis] == kernel.variable(axis) &&
                         kernel.axes[axis].extent == type.shape[axis];
      }
    }
  }

  void load(int buffer, std::span<Number> lanes) override {
    const Buffer& described = definition_.buffers[buffer];
    const Tensor* given = buffers_[buffer].given;
    const bool floats = is_float(described.type.dtype);
    for (Number& lane : lanes) {
      const int64_t position = lane.integer;
      if (position < 0) {
        lane.integer = 0;
      } else if (given != nullptr && described.type.dtype == DType::f32) {
        lane.real = reinterpret_cast<const float*>(given->data())[position];
      } else if (given != nullptr) {
        lane = floats ? Number{.real = given->get(position)}
                      : Number{.integer = given->get_int(position)};
      } else if (described.role == Role::table) {
        const double value = described.values[position];
        lane = floats ? Number{.real = value} : Number{.integer = static_cast<int64_t>(value)};
      } else {
        lane = element(buffer, position);
      }
    }
  }

  Number element(int buffer, int64_t position) {
    Page& page = page_of(buffer, position);
    const int64_t at = position % kPageSize;
    if (page.known[at]) return page.values[at];
    if (buffers_[buffer].in_order) {
      page.values[at] = compute(buffer, position);
      page.known[at] = true;
    } else {
      compute_all(buffer);
      if (!page.known[at]) throw std::logic_error("a kernel leaves part of its output unwritten");
    }
    return page.values[at];
  }

  double spent() const { return spent_; }

 private:
  struct Page {
    std::array<Number, kPageSize> values;
    std::bitset<kPageSize> known;
  };
  struct State {
    const Tensor* given = nullptr;
    std::optional<KernelEvaluator> writer;
    // Whether the writer's spatial axes are the buffer's, so that one element can be had alone.
    bool in_order = false;
    std::unordered_map<int64_t, Page> pages;
    // Neighbouring elements are mostly asked for together.
    std::pair<int64_t, Page*> latest = {-1, nullptr};
  };

  Page& page_of(int buffer, int64_t position) {
    State& state = buffers_[buffer];
    const int64_t number = position / kPageSize;
    if (state.latest.first != number) state.latest = {number, &state.pages[number]};
    return *state.latest.second;
  }

  Number compute(int buffer, int64_t position) {
    KernelEvaluator& writer = *buffers_[buffer].writer;
    const Shape& shape = definition_.buffers[buffer].type.shape;
    std::vector<int64_t> point(writer.kernel().axes.size());
    for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
      point[axis] = position % shape[axis];
    return writer.at(std::move(point), *this, spent_);
  }

  void compute_all(int buffer) {
    KernelEvaluator& writer = *buffers_[buffer].writer;
    const Kernel& kernel = writer.kernel();
    const Shape& shape = definition_.buffers[buffer].type.shape;
    const Expr target =
        guard(bounds_inside(kernel.store, shape),
              index_value(DType::i64, flatten(kernel.store, shape)), constant(DType::i64, -1));
    FlatExpr locate(definition_, target, -1, 1);
    std::vector<int64_t> point(kernel.axes.size());
    do {
      const int64_t position = locate.evaluate(point, 1, {}, *this)[0].integer;
      if (position < 0) continue;
      Page& page = page_of(buffer, position);
      page.values[position % kPageSize] = writer.at(point, *this, spent_);
      page.known[position % kPageSize] = true;
    } while (advance(point, writer.spatial(), kernel));
  }

  const Definition& definition_;
  std::vector<State> buffers_;
  double spent_ = 0;
};

// The corners, then points on and beside each border with the other coordinates random.
std::vector<int64_t> border_positions(const Shape& shape, std::mt19937_64& random) {
  const Shape strides = strides_of(shape);
  std::vector<int64_t> positions = {0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    for (size_t i = positions.size(); i-- > 0;)
      positions.push_back(positions[i] + (shape[axis] - 1) * strides[axis]);
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (const int64_t wanted : {Size(0), Size(1), shape[axis] - 2, shape[axis] - 1}) {
      if (wanted < 0 || wanted >= shape[axis]) continue;
      const auto anywhere = static_cast<int64_t>(random() % int64_t{element_count(shape)});
      positions.push_back(anywhere +
                          (wanted - anywhere / strides[axis] % shape[axis]) * strides[axis]);
    }
  }
  return positions;
}

// Evaluates as many as the evaluator can before it has spent `limit`.
std::vector<int64_t> sample_points(Evaluator& evaluator, int buffer, const Shape& shape,
                                   double limit, uint64_t seed) {
  std::mt19937_64 random(seed);
  const std::vector<int64_t> borders = border_positions(shape, random);
  std::set<int64_t> chosen(borders.begin(), borders.end());
  for (const int64_t position : chosen) evaluator.element(buffer, position);
  const int64_t count = element_count(shape);
  for (int64_t draws = 0; draws < count && evaluator.spent() < limit; ++draws) {
    evaluator.element(buffer, *chosen.insert(static_cast<int64_t>(random() % count)).first);
  }
  return {chosen.begin(), chosen.end()};
}

// At least one operation for each element, however it is made.
double cost_of(const Definition& definition) {
  double cost = operation_count(definition);
  for (const Kernel& kernel : definition.kernels) {
    cost += static_cast<double>(definition.buffers[kernel.output].type.elements());
  }
  return cost;
}

std::vector<int64_t> choose_positions(Evaluator& evaluator, const Definition& definition,
                                      size_t result, double budget, uint64_t seed) {
  const std::vector<int> results = definition.results();
  const TensorType& type = definition.buffers[results[result]].type;
  if (cost_of(definition) > budget) {
    const double limit =
        budget * static_cast<double>(result + 1) / static_cast<double>(results.size());
    return sample_points(evaluator, results[result], type.shape, limit, seed);
  }
  std::vector<int64_t> all(type.elements());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

}  // namespace

struct Reference::State {
  const Definition& definition;
  const std::vector<int> results;
  const Accuracy accuracy;
  Evaluator evaluator;

  State(const Definition& definition, const std::vector<Tensor>& operands, const Accuracy& accuracy)
      : definition(definition),
        results(definition.results()),
        accuracy(accuracy),
        evaluator(definition, operands, &this->accuracy) {}
};

Reference::Reference(const Definition& definition, const std::vector<Tensor>& operands,
                     const Accuracy& accuracy)
    : state_(std::make_unique<State>(definition, operands, accuracy)) {}
Reference::~Reference() = default;

Number Reference::element(size_t result, int64_t position) {
  return state_->evaluator.element(state_->results[result], position);
}

std::vector<int64_t> Reference::sample(size_t result, double budget) {
  return choose_positions(state_->evaluator, state_->definition, result, budget, 0);
}

double Reference::spent() const { return state_->evaluator.spent(); }

std::vector<Evaluated> evaluate(const Definition& definition, const std::vector<Tensor>& operands,
                                double budget, uint64_t seed) {
  Evaluator evaluator(definition, operands, nullptr);
  std::vector<Evaluated> all;
  for (const int buffer : definition.results()) {
    const TensorType& type = definition.buffers[buffer].type;
    Evaluated& result = all.emplace_back(
        Evaluated{choose_positions(evaluator, definition, all.size(), budget, seed)});
    for (const int64_t position : result.positions) {
      const Number value = evaluator.element(buffer, position);
      result.values.push_back(is_float(type.dtype) ? value.real
                                                   : static_cast<double>(value.integer));
      if (!is_float(type.dtype)) result.integers.push_back(value.integer);
    }
  }
  return all;
}

}  // namespace opsmith
