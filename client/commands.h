#pragma once

#include "client/command.h"

namespace opsmith {

// Each adds one or more subcommands to the program.
void add_tune_command(Command& program);
void add_log_commands(Command& program);
void add_serve_command(Command& program);
void add_worker_command(Command& program);
void add_job_commands(Command& program);
void add_tasks_command(Command& program);
void add_compile_command(Command& program);
void add_run_command(Command& program);
void add_check_command(Command& program);

}  // namespace opsmith
