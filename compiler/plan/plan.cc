#include "compiler/plan/plan.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/base/error.h"
#include "compiler/codegen/cuda_tensor_map.h"
#include "compiler/ir/traffic.h"
#include "compiler/lower/lower.h"
#include "compiler/lower/lower_overwrite.h"
#include "compiler/plan/arena.h"
#include "compiler/plan/recipe.h"

namespace opsmith {
namespace {

// The memory of one buffer, or of a value and its views.
struct Storage {
  Size bytes;
  // The caller's tensor. Everything else goes into the arena that its uses call for.
  std::optional<opsmith_place> place;
  // The constant or weight that it holds, until that has a place or has been copied in.
  const Value* source = nullptr;
  // If it lies in another storage: where, and how many bytes from that one's start.
  Window window;
  int64_t offset = 0;
};

struct Action {
  int routine = OPSMITH_COPY;
  std::vector<int> storages;
  int step = -1;
  // A launch's items, as an entry of the plan's sizes, and the dimensions that it takes.
  int32_t items = 0;
  std::vector<Dimension> dimensions;
};

struct LoweredVariant {
  int program = 0;
  int first_routine = 0;
  std::map<int, Recipe> recipes;
  // It runs where the task's work is above the one and at most the other.
  int64_t above = 0;
  int64_t up_to = 0;
};

struct LoweredTask {
  // The buffers of the operands, and then of the results.
  std::vector<int> tensors;
  Signature::Work listing;
  Size work;
  std::vector<LoweredVariant> variants;
};

Signature::Work listing_of(const Task& task) {
  Extents most;
  for (const Dimension& dimension : dimensions_of(task.definition))
    most[dimension.name] = dimension.most;
  return listing_at(task, most);
}

class Planner {
 public:
  Planner(const Partition& partition, const Target& target, const ScheduleChooser& choose)
      : graph_(partition.graph),
        steps_(partition.steps),
        windows_(partition.windows),
        choose_(choose) {
    plan_.target = target;
    plan_.signature = {target.name(), target.threads};
    plan_.signature.dimensions = graph_.dimensions;
    plan_.sizes = SizeTable(graph_.dimensions);
  }

  Plan finish() && {
    add_values();
    const std::vector<Action> output_copies = bind_outputs();
    for (const Step& step : steps_) {
      if (!step.task.empty()) add_step(step);
    }
    call_actions_.insert(call_actions_.end(), output_copies.begin(), output_copies.end());
    bring_in_constants();

    plan_.load_actions = static_cast<int>(load_actions_.size());
    std::vector<Action> actions = std::move(load_actions_);
    actions.insert(actions.end(), call_actions_.begin(), call_actions_.end());
    assign_arenas(actions);
    for (const Action& action : actions) write_action(action);
    for (const Signature::Entry& input : plan_.signature.inputs)
      plan_.sizes.add_tensor(input.name, input.type.shape, true);
    for (const Signature::Entry& output : plan_.signature.outputs)
      plan_.sizes.add_tensor(output.name, output.type.shape, false);
    return std::move(plan_);
  }

 private:
  void write_action(const Action& action) {
    const int32_t amount = action.routine == OPSMITH_COPY
                               ? plan_.sizes.add(storages_[action.storages[0]].bytes)
                               : action.items;
    plan_.actions.push_back(
        {action.routine, static_cast<int32_t>(plan_.places.size()), amount, action.step});
    for (const int storage : action.storages) {
      opsmith_place place = *storages_[whole_of(storage)].place;
      place.at += storages_[storage].offset;
      plan_.places.push_back(place);
    }
    for (const Dimension& dimension : action.dimensions)
      plan_.places.push_back({OPSMITH_EXTENT, plan_.sizes.add(Size(dimension))});
  }

  int add_storage(Storage storage) {
    storages_.push_back(storage);
    return static_cast<int>(storages_.size()) - 1;
  }

  int whole_of(int storage) const {
    const int whole = storages_[storage].window.whole;
    return whole < 0 ? storage : storage_of_[whole];
  }

  static opsmith_place declare(std::vector<Signature::Entry>& list, opsmith_region region,
                               Signature::Entry entry) {
    list.push_back(std::move(entry));
    return {region, std::ssize(list) - 1};
  }

  void add_values() {
    Signature& signature = plan_.signature;
    for (const Value& value : graph_.values) {
      Storage storage{value.type.bytes()};
      if (value.source == Value::Source::input) {
        storage.place = declare(signature.inputs, OPSMITH_INPUT, {value.name, value.type});
      } else if (value.source != Value::Source::computed) {
        storage.source = &value;
      }
      if (value.source == Value::Source::declared)
        declared_[&value] =
            declare(signature.constants, OPSMITH_CONSTANT, {value.name, value.type});
      storage_of_.push_back(add_storage(storage));
    }
    for (const Step& step : steps_) {
      if (step.task.empty() && step.inputs.size() == 1)
        storage_of_[step.outputs[0]] = storage_of_[step.inputs[0]];
      // Whether an output has an input's memory is for each call to say.
      if (step.replaces >= 0 && !storages_[storage_of_[step.inputs[step.replaces]]].place)
        storage_of_[step.outputs[0]] = storage_of_[step.inputs[step.replaces]];
    }
    for (const auto& [value, window] : windows_) {
      const TensorType& type = graph_.values[value].type;
      Storage& part = storages_[storage_of_[value]];
      part.window = window;
      part.offset = window.offset * byte_size(type.dtype);
      // A kernel may load from anywhere in its buffer, which here includes the last gap.
      const TensorType with_gaps{type.dtype, *shape_in(window, type.shape)};
      Size& bytes = storages_[storage_of_[window.whole]].bytes;
      bytes = std::max(bytes.most(), part.offset + with_gaps.bytes().most());
    }
  }

  // Lets steps write straight into the caller's outputs, and returns copies for those that cannot.
  std::vector<Action> bind_outputs() {
    std::vector<bool> written_by_call(storages_.size());
    for (const Step& step : steps_) {
      if (step.task.empty() || step.at_load) continue;
      for (int value : step.outputs) written_by_call[storage_of_[value]] = true;
    }
    std::vector<Action> copies;
    for (const GraphOutput& output : graph_.outputs) {
      const TensorType& type = graph_.values[output.value].type;
      const opsmith_place place =
          declare(plan_.signature.outputs, OPSMITH_OUTPUT, {output.name, type});
      const int storage = storage_of_[output.value];
      if (written_by_call[storage] && !storages_[storage].place) {
        storages_[storage].place = place;
      } else if (type.bytes().most() > 0) {
        copies.push_back({OPSMITH_COPY, {add_storage({type.bytes(), place}), storage}});
      }
    }
    return copies;
  }

  // A window changes only the strides, so the task's schedule serves in any. `storages` are those
  // of the operands, and then of the results.
  const LoweredTask& lowered(const std::string& text, const std::vector<int>& storages,
                             bool only_changes = false) {
    std::pair<std::string, Shape> key{text, {int64_t{only_changes}}};
    for (const int storage : storages) {
      const Window& window = storages_[storage].window;
      key.second.insert(key.second.end(), {window.run, window.pitch});
    }
    if (const auto found = lowered_.find(key); found != lowered_.end()) return found->second;
    const Task task = parse_task(text);
    const Definition& definition = task.definition;
    LoweredTask result{definition.operands(), listing_of(task), work_of(definition)};
    result.listing.task = text;
    std::ranges::copy(definition.results(), std::back_inserter(result.tensors));
    if (!only_changes && !variants_.contains(text)) variants_[text] = choose_(task);
    const std::vector<Variant> variants = only_changes ? std::vector<Variant>(1) : variants_[text];
    int64_t above = -1;
    for (const Variant& variant : variants) {
      const int64_t up_to = &variant == &variants.back() ? INT64_MAX : variant.up_to;
      const Program& program = plan_.programs.emplace_back(
          lower_in_windows(task, only_changes, variant.schedule, result.tensors, storages));
      result.variants.push_back({static_cast<int>(plan_.tasks.size()), routine_count_,
                                 recipes_of(program), above, up_to});
      plan_.tasks.push_back(text);
      routine_count_ += static_cast<int>(program.routines.size());
      above = std::max(above, up_to);
    }
    return lowered_[key] = std::move(result);
  }

  Program lower_in_windows(const Task& task, bool only_changes, const Schedule& schedule,
                           const std::vector<int>& tensors,
                           const std::vector<int>& storages) const {
    Target target = plan_.target;
    const auto attempt = [&] {
      Program program = only_changes ? lower_overwrite(task.plain, target)
                                     : lower(task.definition, schedule, target);
      for (size_t at = 0; at < storages.size(); ++at) {
        Shape& shape = program.buffers[tensors[at]].type.shape;
        shape = *shape_in(storages_[storages[at]].window, shape);
      }
      return program;
    };
    Program program = attempt();
    if (std::ranges::all_of(program.routines, [&](const Routine& routine) {
          return tensor_maps_of(routine, program.buffers).has_value();
        }))
      return program;
    // A gap among a matrix's rows defeats a GPU's copy engine, so the producers' threads copy.
    target.features.erase("copy_engine");
    return attempt();
  }

  void add_step(const Step& step) {
    std::vector<int> storages;
    for (const int value : step.inputs) storages.push_back(storage_of_[value]);
    for (const int value : step.outputs) storages.push_back(storage_of_[value]);
    std::vector<Signature::Work>& listed = plan_.signature.steps;
    const bool is_listed = !step.at_load && step.error.empty();
    const int number = is_listed ? static_cast<int>(listed.size()) : -1;
    if (step.replaces >= 0 && storages[step.replaces] != storages.back()) {
      const int input = storages[step.replaces];
      plan_.signature.outputs[storages_[storages.back()].place->at].replaces =
          static_cast<int>(storages_[input].place->at);
      if (step.writes_only_changes)
        call_actions_.push_back({OPSMITH_COPY, {storages.back(), input}, number});
    }
    const LoweredTask& task = lowered(step.task, storages, step.writes_only_changes);
    add_task(task, storages, step.at_load, number);
    if (is_listed) listed.push_back(task.listing);
    if (!step.error.empty()) add_tally(step);
  }

  // Adds a check's result to a count, which outlasts the calls that are queued behind it.
  void add_tally(const Step& check) {
    int64_t& end = plan_.arena_bytes[OPSMITH_TALLIES];
    const int tally = add_storage({sizeof(opsmith_tally), opsmith_place{OPSMITH_TALLIES, end}});
    end += sizeof(opsmith_tally);
    plan_.errors.push_back(check.error);
    const std::vector<int> storages = {tally, storage_of_[check.outputs[0]], tally};
    add_task(lowered("add(i32[], i32[])", storages), storages, check.at_load, -1);
  }

  void add_task(const LoweredTask& task, const std::vector<int>& storages, bool runs_at_load,
                int step_number) {
    for (const LoweredVariant& variant : task.variants)
      add_variant(task, variant, storages, runs_at_load, step_number);
  }

  // No two variants' temporaries are in use at one moment, so they share their memory.
  void add_variant(const LoweredTask& task, const LoweredVariant& variant,
                   const std::vector<int>& storages, bool runs_at_load, int step_number) {
    const Program& program = plan_.programs[variant.program];
    std::map<int, int> storage_of_buffer;
    for (size_t at = 0; at < storages.size(); ++at)
      storage_of_buffer[task.tensors[at]] = storages[at];

    const auto storages_of = [&](const std::vector<int>& buffers) {
      std::vector<int> found;
      for (const int buffer : buffers) {
        if (!storage_of_buffer.contains(buffer))
          storage_of_buffer[buffer] = add_storage({program.buffers[buffer].type.bytes()});
        found.push_back(storage_of_buffer[buffer]);
      }
      return found;
    };

    for (int index = 0; index < program.routines.size(); ++index) {
      if (variant.recipes.contains(index)) {
        const auto& [recipe, sources, products] = variant.recipes.at(index);
        const auto [made, is_new] =
            made_.try_emplace({recipe, storages_of(sources)}, storages_of(products));
        for (size_t at = 0; at < products.size(); ++at)
          storage_of_buffer[products[at]] = made->second[at];
        if (!is_new) continue;
      }
      const Routine& routine = program.routines[index];
      Action action{variant.first_routine + index, storages_of(routine.parameters)};
      if (runs_at_load || routine.at_load) {
        require(routine.dimensions.empty() && !routine.items.varies(),
                "{}: what it computes from constants, at load, cannot vary", task.listing.task);
        action.items = plan_.sizes.add(routine.items);
        load_actions_.push_back(action);
        continue;
      }
      action.step = step_number;
      action.items = plan_.sizes.add_where(routine.items, task.work, variant.above, variant.up_to);
      action.dimensions = routine.dimensions;
      call_actions_.push_back(action);
    }
  }

  opsmith_place host_place(const Value& value) {
    if (value.source == Value::Source::declared) return declared_.at(&value);
    if (!value.data) throw InputError("the weight '" + value.name + "' has no data");
    plan_.weights.push_back(*value.data);
    return {OPSMITH_WEIGHT, std::ssize(plan_.weights) - 1};
  }

  // A CPU reads in place what it packs, so calls that seldom need the plain weight keep no copy of
  // it. Others are copied just before their first use, so that each can soon make room for the
  // next.
  void bring_in_constants() {
    std::set<int> read_by_calls;
    for (const Action& action : call_actions_)
      read_by_calls.insert(action.storages.begin(), action.storages.end());
    const auto bring_in = [&](int storage, bool at_load) {
      const Value* source = std::exchange(storages_[storage].source, nullptr);
      if (!source) return;
      const opsmith_place host = host_place(*source);
      // The caller may free a declared constant after load.
      const bool lasts = host.region == OPSMITH_WEIGHT || !read_by_calls.contains(storage);
      if (at_load && lasts && plan_.target.backend == Backend::cpu) {
        storages_[storage].place = host;
      } else {
        load_actions_.push_back(
            {OPSMITH_COPY, {storage, add_storage({storages_[storage].bytes, host})}});
      }
    };
    for (const Action& action : std::exchange(load_actions_, {})) {
      for (const int storage : action.storages) bring_in(storage, true);
      load_actions_.push_back(action);
    }
    for (const int storage : read_by_calls) bring_in(storage, false);
  }

  void assign_arenas(const std::vector<Action>& actions) {
    std::map<int, Lifetime> lifetimes;
    for (int moment = 0; moment < actions.size(); ++moment) {
      for (const int part : actions[moment].storages) {
        const int storage = whole_of(part);
        if (storages_[storage].place) continue;
        const Lifetime fresh{storages_[storage].bytes.most(), moment};
        lifetimes.try_emplace(storage, fresh).first->second.last = moment;
      }
    }
    std::array<std::vector<int>, OPSMITH_ARENAS> members;
    std::array<std::vector<Lifetime>, OPSMITH_ARENAS> blocks;
    for (const auto& [storage, lifetime] : lifetimes) {
      // All that is kept is in use when load ends, so none of it shares memory.
      const opsmith_region arena = lifetime.last < plan_.load_actions    ? OPSMITH_LOADING
                                   : lifetime.first < plan_.load_actions ? OPSMITH_KEPT
                                                                         : OPSMITH_SCRATCH;
      members[arena].push_back(storage);
      blocks[arena].push_back(lifetime);
    }
    for (opsmith_region arena : {OPSMITH_KEPT, OPSMITH_LOADING, OPSMITH_SCRATCH}) {
      const ArenaLayout layout = lay_out_arena(blocks[arena]);
      plan_.arena_bytes[arena] = layout.bytes;
      for (size_t index = 0; index < members[arena].size(); ++index)
        storages_[members[arena][index]].place = {arena, layout.offsets[index]};
    }
  }

  const Graph& graph_;
  const std::vector<Step>& steps_;
  const Windows& windows_;
  const ScheduleChooser& choose_;
  Plan plan_;
  std::vector<Storage> storages_;
  // By value id.
  std::vector<int> storage_of_;
  std::map<const Value*, opsmith_place> declared_;
  std::map<std::string, std::vector<Variant>> variants_;
  // By text, and by the run and pitch of each operand and result.
  std::map<std::pair<std::string, Shape>, LoweredTask> lowered_;
  // The storages that a recipe has made from some others.
  std::map<std::pair<std::string, std::vector<int>>, std::vector<int>> made_;
  int routine_count_ = 0;
  std::vector<Action> load_actions_;
  std::vector<Action> call_actions_;
};

}  // namespace

Signature::Work listing_at(const Task& task, const Extents& extents) {
  const Definition fixed = definition_at(task.definition, extents);
  const std::optional<Overwrite> changes = find_overwrite(task.plain);
  if (!changes) return {task.text, operation_count(fixed), bytes_moved(fixed)};
  const Size changed = (changes->rows * changes->columns).at(extents);
  return {task.text, 0,
          2.0 * byte_size(changes->value->type) * static_cast<double>(changed.most())};
}

opsmith_plan Plan::table() const {
  opsmith_plan table{.places = places.data(),
                     .actions = actions.data(),
                     .load_actions = load_actions,
                     .action_count = static_cast<int32_t>(actions.size()),
                     .sizes = sizes.counts()};
  table.sizes.entries = sizes.entries().data();
  table.sizes.axes = sizes.axes().data();
  std::copy(arena_bytes.begin(), arena_bytes.end(), table.arena_bytes);
  return table;
}

Plan make_plan(const Partition& partition, const Target& target, const ScheduleChooser& choose) {
  return Planner(partition, target, choose).finish();
}

}  // namespace opsmith
