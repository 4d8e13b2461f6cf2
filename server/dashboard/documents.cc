#include "server/dashboard/documents.h"

#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>

#include "server/totals.h"

namespace opsmith {
namespace {

using nlohmann::json;

json points_json(const std::vector<Digest::Point>& points) {
  json list = json::array();
  for (const auto& [trial, time_us] : points) list.push_back({trial, time_us});
  return list;
}

}  // namespace

json message_json(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string text;
  const auto status = google::protobuf::util::MessageToJsonString(message, &text, options);
  if (!status.ok()) throw std::runtime_error(status.ToString());
  return json::parse(text);
}

json job_summary(v1::Job job) {
  const size_t task_count = groups_of(job).size();
  const Totals totals = totals_of(job);
  job.clear_tasks();
  json summary = message_json(job);
  summary.update(
      {{"task_count", task_count}, {"default_us", totals.default_us}, {"best_us", totals.best_us}});
  return summary;
}

json job_document(const v1::Job& job, const TaskDigests& digests, size_t most_samples) {
  json document = job_summary(job);
  for (v1::TaskProgress task : job.tasks()) {
    if (task.has_best()) task.mutable_best()->clear_schedule();
    const auto found = digests.find(task.task());
    document["tasks"].emplace_back(message_json(task))["digest"] =
        digest_json(found == digests.end() ? Digest() : found->second, most_samples);
  }
  // The workload's own tasks, each of which takes the next `size` of `tasks`.
  json& groups = document["groups"] = json::array();
  for (const TaskGroup& group : groups_of(job)) {
    const Totals totals = totals_of(group);
    groups.push_back(
        {{"size", group.size()}, {"default_us", totals.default_us}, {"best_us", totals.best_us}});
  }
  return document;
}

json series_summary(int64_t id, std::vector<v1::Best> winners) {
  json summary = {{"id", id}, {"winners", json::array()}};
  for (v1::Best& best : winners) {
    best.mutable_candidate()->clear_schedule();
    summary["winners"].push_back(message_json(best));
  }
  return summary;
}

json digest_json(Digest digest, size_t most_samples) {
  digest.thin_to(most_samples);
  json failures = json::object();
  for (const auto& [status, cause] : digest.failures) {
    failures[status] = {{"count", cause.count}, {"message", cause.first_message}};
  }
  return {{"trials", digest.trials},
          {"records", points_json(digest.records)},
          {"samples", points_json(digest.samples)},
          {"stride", digest.stride},
          {"failures", failures}};
}

}  // namespace opsmith
