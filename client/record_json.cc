#include "client/record_json.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "compiler/base/error.h"
#include "store/log.h"
#include "store/text.h"

namespace opsmith {
namespace {

using Json = nlohmann::ordered_json;

template <typename Number>
Json or_null(Number number) {
  return number == 0 ? Json() : Json(number);
}

Json config_of(const v1::Candidate& candidate) {
  return Json::parse(config_to_json({candidate.config().begin(), candidate.config().end()}));
}

void add_conditions(Json& json, const v1::Conditions& conditions) {
  json["target"] = conditions.target();
  json["device"] = conditions.device();
  json["threads"] = conditions.threads();
  json["tf32"] = conditions.tf32();
  json["cold_weights"] = conditions.cold_weights();
}

template <typename Record>
std::string with_shared_fields(Json json, const Record& record) {
  json["task"] = record.task();
  add_conditions(json, record.conditions());
  json["template"] = record.candidate().template_name();
  json["config"] = config_of(record.candidate());
  json["time_us"] = or_null(record.time_us());
  json["logged_at_us"] = record.logged_at_us();
  json["schedule"] = record.candidate().schedule();
  return json.dump();
}

template <typename Record>
Record shared_fields_of(const Json& json) {
  Record record;
  record.set_task(json.at("task").get<std::string>());
  v1::Conditions& conditions = *record.mutable_conditions();
  conditions.set_target(json.at("target").get<std::string>());
  conditions.set_device(json.at("device").get<std::string>());
  conditions.set_threads(json.at("threads"));
  conditions.set_tf32(json.at("tf32"));
  conditions.set_cold_weights(json.at("cold_weights"));
  v1::Candidate& candidate = *record.mutable_candidate();
  candidate.set_template_name(json.at("template").get<std::string>());
  const auto config = config_from_json(json.at("config").dump());
  candidate.mutable_config()->insert(config.begin(), config.end());
  candidate.set_schedule(json.at("schedule").get<std::string>());
  if (!json.at("time_us").is_null()) record.set_time_us(json.at("time_us"));
  record.set_logged_at_us(json.at("logged_at_us"));
  return record;
}

}  // namespace

std::string state_name(const v1::Job& job) { return state_name(job.state()); }

std::string json_of(const v1::Job& job) {
  Json json = {{"job", job.id()},
               {"name", job.name()},
               {"state", state_name(job)},
               {"message", job.message()}};
  if (job.has_conditions()) add_conditions(json, job.conditions());
  json["trials"] = job.trials();
  json["seconds"] = job.seconds();
  json["failures"] = std::map<std::string, int64_t>(job.failures().begin(), job.failures().end());
  Json& tasks = json["tasks"] = Json::array();
  for (const v1::TaskProgress& task : job.tasks()) {
    tasks.push_back({{"task", task.task()},
                     {"count", task.count()},
                     {"trials", task.trials()},
                     {"default_us", or_null(task.default_us())},
                     {"best_us", or_null(task.best_us())},
                     {"template", task.best().template_name()},
                     {"config", config_of(task.best())},
                     {"note", task.note()}});
  }
  return json.dump();
}

std::string json_of(const v1::Worker& worker) {
  return Json{
      {"worker", worker.id()},     {"name", worker.name()},           {"target", worker.target()},
      {"device", worker.device()}, {"threads", worker.threads()},     {"limits", worker.limits()},
      {"state", worker.state()},   {"completed", worker.completed()}, {"message", worker.message()}}
      .dump();
}

std::string json_of(const v1::Trial& trial) {
  return with_shared_fields({{"kind", "trial"},
                             {"job", or_null(trial.job())},
                             {"status", trial.status()},
                             {"message", trial.message()}},
                            trial);
}

std::string json_of(const v1::Best& best) {
  return with_shared_fields(
      {{"kind", "best"}, {"overall", best.overall()}, {"gflops", best.gflops()}}, best);
}

std::variant<v1::Trial, v1::Best> parse_record(const std::string& line) {
  // Records are flat, and copying a deep value would overflow the stack.
  const auto shallow = [](int depth, Json::parse_event_t, Json&) {
    if (depth > 2) throw InputError("not an exported record: it is nested too deeply");
    return true;
  };
  try {
    const Json json = Json::parse(line, shallow);
    if (json.at("kind") == "best") {
      auto best = shared_fields_of<v1::Best>(json);
      best.set_overall(json.at("overall"));
      return best;
    }
    auto trial = shared_fields_of<v1::Trial>(json);
    trial.set_status(json.at("status").get<std::string>());
    trial.set_message(json.at("message").get<std::string>());
    return trial;
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw InputError(fmt::format("not an exported record: {}", cause.substr(cause.find(' ') + 1)));
  }
}

void JsonArray::add(const std::string& record) {
  fmt::print("{}{}", std::exchange(empty_, false) ? "[\n" : ",\n", record);
}

void JsonArray::close() const { fmt::print("{}]\n", empty_ ? "[" : "\n"); }

}  // namespace opsmith
