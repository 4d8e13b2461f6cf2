#pragma once

#include <nlohmann/json_fwd.hpp>

#include "opsmith/v1/jobs.pb.h"
#include "server/dashboard/digest.h"

// The private JSON that the page draws, live or in a report. Messages keep protobuf's JSON form.
namespace opsmith {

// By the task's text.
using TaskDigests = std::map<std::string, Digest>;

nlohmann::json message_json(const google::protobuf::Message& message);

// For a list: with totals in place of its tasks.
nlohmann::json job_summary(v1::Job job);
// With each task's digest, of at most `most_samples`.
nlohmann::json job_document(const v1::Job& job, const TaskDigests& digests, size_t most_samples);

// A series is one task under one set of conditions. Its overall winner comes first.
nlohmann::json series_summary(int64_t id, std::vector<v1::Best> winners);
nlohmann::json digest_json(Digest digest, size_t most_samples);

}  // namespace opsmith
