#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace opsmith {

// A command that is being declared. It keeps CLI11, which is slow to compile, in one file.
// Values are filled in before the action runs, so they must live as long as the action does: keep
// them in a shared_ptr that it captures.
class Command {
 public:
  explicit Command(CLI::App& app) : app_(&app) {}

  Command subcommand(const std::string& name, const std::string& summary);
  // Left out of --help.
  Command hidden_subcommand(const std::string& name);
  // Printed at the end of --help.
  void footer(const std::string& text);

  // A required positional argument.
  void argument(const std::string& name, std::string& value, const std::string& help);
  void arguments(const std::string& name, std::vector<std::string>& values,
                 const std::string& help);

  // `names` is like "-o,--output", and `placeholder` like "FILE". --help shows the value that a
  // text or number has now as its default.
  void flag(const std::string& names, bool& value, const std::string& help);
  void text(const std::string& names, const std::string& placeholder, std::string& value,
            const std::string& help);
  // May be given several times, with one value each time.
  void repeated(const std::string& names, const std::string& placeholder,
                std::vector<std::string>& values, const std::string& help);
  // As `repeated`, and commas separate values too.
  void list(const std::string& names, const std::string& placeholder,
            std::vector<std::string>& values, const std::string& help);
  void choice(const std::string& names, const std::vector<std::string>& choices, std::string& value,
              const std::string& help);
  // Refuses what is outside [min, max]. A value that starts outside it stands for "not given".
  void number(const std::string& names, int64_t min, int64_t max, int64_t& value,
              const std::string& help);

  // What the command does. It throws InputError for exit status 2, and anything else for 1.
  void action(std::function<void()> run);

 private:
  CLI::App* app_;
};

// Parses the command line with the commands that `declare` adds, and runs the one chosen. Returns
// the exit status, having printed any error.
int run_command_line(int argc, char** argv, const std::string& version,
                     const std::function<void(Command&)>& declare);

}  // namespace opsmith
