#include "client/commands.h"

int main(int argc, char** argv) {
  using namespace opsmith;
  return run_command_line(argc, argv, OPSMITH_VERSION, [](Command& program) {
    program.footer("Exit status: 0 done, 1 the work failed, 2 bad usage or input.");
  });
}
