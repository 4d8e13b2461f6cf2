#include "compiler/library/header_file.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <gnu/lib-names.h>

#include <algorithm>
#include <cctype>

#include "compiler/base/embed.h"

EMBED(abi_header, OPSMITH_ABI_HEADER)

namespace opsmith {
namespace {

constexpr std::string_view kDeclarations = R"(
#ifdef __cplusplus
extern "C" {{
#endif

const opsmith_info* {0}_info(void);
opsmith_status {0}_create(const void* const* constants, const opsmith_options* options,
    opsmith_context** context);
opsmith_status {0}_run(opsmith_context* context, const void* const* inputs,
    void* const* outputs, void* stream);
opsmith_status {0}_profile(opsmith_context* context, const void* const* inputs,
    void* const* outputs, void* stream, double* microseconds);
void {0}_destroy(opsmith_context* context);
const char* {0}_error(void);
opsmith_status {0}_share(const opsmith_context* other, const opsmith_options* options,
    opsmith_context** context);
opsmith_status {0}_resize(opsmith_context* context, const int64_t* const* input_shapes,
    int64_t* const* output_shapes);
opsmith_status {0}_shapes(const int64_t* extents, int64_t* const* input_shapes,
    int64_t* const* output_shapes);

#ifdef __cplusplus
}}
#endif
)";

// Nothing that is left can start or end a comment, or end a line.
std::string inside_comment(const std::string& name) {
  std::string text;
  for (unsigned char letter : name) {
    const bool marks_comment =
        (letter == '/' && text.ends_with('*')) || (letter == '*' && text.ends_with('/'));
    const bool plain =
        std::isprint(letter) != 0 && !marks_comment && letter != '?' && letter != '\\';
    text += plain ? std::string(1, letter) : fmt::format("\\x{:02x}", letter);
  }
  return text;
}

std::string listing(std::string_view array, const std::vector<Signature::Entry>& entries) {
  std::string text;
  for (size_t index = 0; index < entries.size(); ++index) {
    const auto& [name, type, replaces] = entries[index];
    text += fmt::format(" *   {}[{}]  \"{}\"  {}{}\n", array, index, inside_comment(name),
                        inside_comment(to_string(type)),
                        replaces < 0 ? "" : fmt::format("  may replace inputs[{}]", replaces));
  }
  return text;
}

std::string listing(const std::vector<Dimension>& dimensions) {
  std::string text;
  for (size_t index = 0; index < dimensions.size(); ++index) {
    const Dimension& dimension = dimensions[index];
    text += fmt::format(" *   dimensions[{}]  \"{}\"  {}..{}\n", index,
                        inside_comment(dimension.name), dimension.least, dimension.most);
  }
  return text;
}

// As pthread.so would, with pthread_create.
bool hides_a_c_function(const std::string& prefix) {
  const std::shared_ptr<void> c_library(dlopen(LIBC_SO, RTLD_LAZY), dlclose);
  return std::any_of(kLibraryFunctions.begin(), kLibraryFunctions.end(), [&](const char* function) {
    return dlsym(c_library.get(), (prefix + "_" + function).c_str()) != nullptr;
  });
}

}  // namespace

std::string symbol_prefix(const std::filesystem::path& library) {
  std::string prefix = library.stem();
  std::replace_if(
      prefix.begin(), prefix.end(), [](unsigned char letter) { return std::isalnum(letter) == 0; },
      '_');
  const bool usable =
      std::isalpha(prefix[0]) != 0 && prefix != "opsmith" && !hides_a_c_function(prefix);
  return usable ? prefix : "lib_" + prefix;
}

std::string header_text(const Signature& signature, const std::string& prefix) {
  return fmt::format("{} for {}.\n *\n{}{}{}{} */\n\n{}{}", kHeaderBanner, signature.target,
                     listing(signature.dimensions), listing("constants", signature.constants),
                     listing("inputs", signature.inputs), listing("outputs", signature.outputs),
                     abi_header_bytes(), fmt::format(kDeclarations, prefix));
}

}  // namespace opsmith
