// Tunes one expression on a running coordinator, with nothing but the generated stubs.
//
//   grpc_client 127.0.0.1:7440 'matmul(f32[128,768], const f32[768,3072])'

#include <grpcpp/create_channel.h>

#include <iostream>

#include "opsmith/v1/jobs.grpc.pb.h"

namespace v1 = opsmith::v1;

static grpc::Status submit(v1::Jobs::Stub& jobs, const char* expression, v1::Job& job) {
  v1::SubmitJobRequest request;
  request.mutable_workload()->set_expression(expression);
  request.mutable_options()->set_trials(20);
  grpc::ClientContext context;
  const auto writer = jobs.SubmitJob(&context, &job);
  writer->Write(request);
  writer->WritesDone();
  return writer->Finish();
}

static grpc::Status watch(v1::Jobs::Stub& jobs, v1::Job& job) {
  v1::WatchJobRequest request;
  request.set_job(job.id());
  grpc::ClientContext context;
  const auto reader = jobs.WatchJob(&context, request);
  while (reader->Read(&job)) std::cerr << job.trials() << " trials " << job.message() << '\n';
  return reader->Finish();
}

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: grpc_client HOST:PORT EXPRESSION\n";
    return 2;
  }
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto jobs = v1::Jobs::NewStub(
      grpc::CreateCustomChannel(argv[1], grpc::InsecureChannelCredentials(), arguments));

  v1::Job job;
  grpc::Status status = submit(*jobs, argv[2], job);
  if (status.ok()) status = watch(*jobs, job);
  if (!status.ok() || job.state() != v1::Job::DONE) {
    std::cerr << (status.ok() ? job.message() : status.error_message()) << '\n';
    return 1;
  }
  for (const v1::TaskProgress& task : job.tasks()) {
    std::cout << task.task() << ": " << task.default_us() << " us by default, " << task.best_us()
              << " us tuned\n";
  }
}
