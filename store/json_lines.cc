#include "store/json_lines.h"

#include <fmt/core.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "compiler/base/error.h"
#include "store/format_1.h"
#include "store/text.h"

namespace opsmith {
namespace {

using nlohmann::json;
using nlohmann::ordered_json;

template <typename Number>
ordered_json or_null(Number number) {
  return number == 0 ? ordered_json() : ordered_json(number);
}

ordered_json config_of(const v1::Candidate& candidate) {
  return ordered_json::parse(
      config_to_json({candidate.config().begin(), candidate.config().end()}));
}

void add_conditions(ordered_json& object, const v1::Conditions& conditions) {
  object["target"] = conditions.target();
  object["device"] = conditions.device();
  object["threads"] = conditions.threads();
  object["tf32"] = conditions.tf32();
  object["cold_weights"] = conditions.cold_weights();
}

template <typename Record>
std::string with_shared_fields(ordered_json own, const Record& record) {
  const v1::Candidate& candidate = record.candidate();
  own["task"] = record.task();
  add_conditions(own, record.conditions());
  own["template"] = candidate.template_name();
  own["config"] = config_of(candidate);
  own["time_us"] = or_null(record.time_us());
  own["logged_at_us"] = record.logged_at_us();
  own["revision"] = record.revision();
  own["schedule"] = candidate.schedule();
  return own.dump();
}

// Removes a field from `fields`. Throws InputError unless a Value holds it exactly.
template <typename Value>
Value take(json& fields, const char* name) {
  const auto field = fields.find(name);
  if (field == fields.end()) throw InputError("it lacks the field '{}'", name);
  const json given = std::move(*field);
  fields.erase(field);
  try {
    auto value = given.get<Value>();
    if (json(value) == given) return value;
  } catch (const json::type_error&) {  // NOLINT(bugprone-empty-catch): the same error follows.
  }
  throw InputError("its field '{}' has the wrong type", name);
}

void take_own_fields(json& fields, v1::Trial& trial) {
  trial.set_status(take<std::string>(fields, "status"));
  trial.set_message(take<std::string>(fields, "message"));
  trial.set_partial(fields.contains("partial") && take<bool>(fields, "partial"));
  fields.erase("job");
}

void take_own_fields(json& fields, v1::Best& best) {
  best.set_overall(take<bool>(fields, "overall"));
  fields.erase("gflops");
}

template <typename Record>
Record record_of(json fields) {
  const auto kind = take<std::string>(fields, "kind");
  if (kind != "trial" && kind != "best") throw InputError("unknown kind '{}'", kind);
  Record record;
  record.set_task(take<std::string>(fields, "task"));
  v1::Conditions& conditions = *record.mutable_conditions();
  conditions.set_target(take<std::string>(fields, "target"));
  conditions.set_device(take<std::string>(fields, "device"));
  conditions.set_threads(take<int>(fields, "threads"));
  conditions.set_tf32(take<bool>(fields, "tf32"));
  conditions.set_cold_weights(take<bool>(fields, "cold_weights"));
  v1::Candidate& candidate = *record.mutable_candidate();
  candidate.set_template_name(take<std::string>(fields, "template"));
  const auto config = config_from_json(json(take<json::object_t>(fields, "config")).dump());
  candidate.mutable_config()->insert(config.begin(), config.end());
  candidate.set_schedule(take<std::string>(fields, "schedule"));
  if (fields["time_us"].is_null()) fields["time_us"] = 0;
  record.set_time_us(take<double>(fields, "time_us"));
  record.set_logged_at_us(take<int64_t>(fields, "logged_at_us"));
  if (fields.contains("revision")) record.set_revision(take<int>(fields, "revision"));
  take_own_fields(fields, record);
  if (!fields.empty()) throw InputError("unknown field '{}'", fields.begin().key());
  format_1::convert(record);
  return record;
}

json fields_of(const std::string& line, int64_t number) {
  std::string cause = "it has no kind";
  try {
    json fields = parse_shallow(line);
    if (fields.contains("kind")) return fields;
  } catch (const json::exception& error) {
    cause = error.what();
    cause.erase(0, cause.find(' ') + 1);
  }
  throw InputError("line {}: not an exported record: {}", number, cause);
}

}  // namespace

std::string json_of(const v1::Trial& trial) {
  return with_shared_fields({{"kind", "trial"},
                             {"job", or_null(trial.job())},
                             {"status", trial.status()},
                             {"message", trial.message()},
                             {"partial", trial.partial()}},
                            trial);
}

std::string json_of(const v1::Best& best) {
  return with_shared_fields(
      {{"kind", "best"}, {"overall", best.overall()}, {"gflops", best.gflops()}}, best);
}

std::string json_of(const v1::Job& job) {
  ordered_json object = {{"job", job.id()},
                         {"name", job.name()},
                         {"state", state_name(job.state())},
                         {"message", job.message()}};
  if (job.has_conditions()) add_conditions(object, job.conditions());
  object["trials"] = job.trials();
  object["seconds"] = job.seconds();
  object["failures"] = std::map<std::string, int64_t>(job.failures().begin(), job.failures().end());
  ordered_json& tasks = object["tasks"] = ordered_json::array();
  for (const v1::TaskProgress& task : job.tasks()) {
    tasks.push_back({{"task", task.task()},
                     {"count", task.count()},
                     {"trials", task.trials()},
                     {"default_us", or_null(task.default_us())},
                     {"best_us", or_null(task.best_us())},
                     {"template", task.best().template_name()},
                     {"config", config_of(task.best())},
                     {"note", task.note()},
                     {"confirmed", task.confirmed()},
                     {"changes", task.changes()},
                     {"of_limit", or_null(task.of_limit())},
                     {"limit", task.limit()},
                     {"sample", nullptr}});
    if (!task.has_sample()) continue;
    const v1::Sample& sample = task.sample();
    tasks.back()["sample"] = {{"of", sample.of()},
                              {"extents", std::map<std::string, int64_t>(sample.extents().begin(),
                                                                         sample.extents().end())},
                              {"weight", sample.weight()}};
  }
  return object.dump();
}

std::string json_of(const v1::Worker& worker) {
  return ordered_json{
      {"worker", worker.id()},     {"name", worker.name()},           {"target", worker.target()},
      {"device", worker.device()}, {"threads", worker.threads()},     {"limits", worker.limits()},
      {"state", worker.state()},   {"completed", worker.completed()}, {"message", worker.message()}}
      .dump();
}

template <typename Record>
void JsonLines::read(const std::function<void(const Record&)>& visit) {
  std::ifstream file(path_);
  int64_t number = 0;
  for (std::string line; ++number, std::getline(file, line);) {
    if (line.find_first_not_of(" \t\r\xEF\xBB\xBF") == std::string::npos) continue;
    json fields = fields_of(line, number);
    if ((fields["kind"] == "best") != std::is_same_v<Record, v1::Best>) continue;
    const std::string task = fields.value("task", json()).is_string() ? fields["task"] : "";
    std::optional<Record> record;
    try {
      record = record_of<Record>(std::move(fields));
    } catch (const InputError& error) {
      omissions_.add(fmt::format("{}: line {}", path_.string(), number), task, error.what());
    }
    if (record) visit(*record);
  }
}

std::vector<v1::Best> JsonLines::best(const v1::Filter&) {
  std::vector<v1::Best> winners;
  read<v1::Best>([&](const v1::Best& best) { winners.push_back(best); });
  return winners;
}

void JsonLines::trials(const v1::Filter&, const TrialVisitor& visit) { read<v1::Trial>(visit); }

}  // namespace opsmith
