#include "tuner/packing.h"

#include <fmt/format.h>

#include <set>

#include "compiler/lower/lower.h"
#include "compiler/plan/recipe.h"

namespace opsmith {
namespace {

constexpr int64_t kTinyBytes = 4096;
constexpr int64_t kTinyFraction = 64;

int64_t constant_bytes(const Definition& definition) {
  int64_t bytes = 0;
  for (const Buffer& buffer : definition.buffers) {
    if (buffer.role == Role::constant) bytes += buffer.type.bytes().most();
  }
  return bytes;
}

}  // namespace

bool has_weights(const Definition& definition) { return constant_bytes(definition) > kTinyBytes; }

std::string packing_of(const Definition& definition, const Schedule& schedule,
                       const Target& target) {
  if (!has_weights(definition)) return "";
  const int64_t tiny = std::max(kTinyBytes, constant_bytes(definition) / kTinyFraction);
  const Program program = lower(definition, schedule, target);
  std::multiset<std::string> texts;
  for (const auto& [routine, recipe] : recipes_of(program)) {
    int64_t bytes = 0;
    for (const int product : recipe.products) bytes += program.buffers[product].type.bytes().most();
    if (bytes > tiny) texts.insert(recipe.text);
  }
  return fmt::to_string(fmt::join(texts, "\n"));
}

}  // namespace opsmith
