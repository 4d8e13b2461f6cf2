#pragma once

#include "driver/records.h"
#include "tuner/search.h"

// What a job's search starts from.
namespace opsmith {

// The tasks of a job that has its conditions, with their spaces. Throws InputError if its template
// or pins fit none of them.
std::vector<TaskSetup> task_setups(const v1::Job& job, const Target& target);
std::vector<TaskSetup> task_setups(const v1::Job& job);

// Adds what the log knows to `tasks`, and recounts the job's failures from its own trials. Returns
// what else is likely to teach it something: its tasks as another revision timed them, and the
// nearest other tasks on its device.
std::vector<RelatedTask> recall(Log& log, RecordReader& reader, v1::Job& job,
                                std::vector<TaskSetup>& tasks);
void count_failure(v1::Job& job, const v1::Trial& trial);

}  // namespace opsmith
