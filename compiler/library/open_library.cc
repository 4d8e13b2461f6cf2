#include <dlfcn.h>
#include <elf.h>
#include <fmt/format.h>

#include <fstream>
#include <span>

#include "compiler/base/error.h"
#include "compiler/base/file.h"
#include "compiler/codegen/targets.h"
#include "compiler/execute/driver.h"
#include "compiler/language/constants.h"
#include "compiler/library/abi_types.h"
#include "compiler/library/library.h"

namespace opsmith {
namespace {

// dlopen would call the first a missing file, and crash on the second.
void check_loadable(const std::filesystem::path& path) {
  if (!is_elf_file(path)) return;
  Elf64_Ehdr header{};
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(&header), sizeof header);
  if (header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr) > std::filesystem::file_size(path))
    throw InputError(path.string() + " is cut short");
  const bool on_aarch64 = parse_target("cpu").aarch64;
  if (header.e_machine == (on_aarch64 ? EM_X86_64 : EM_AARCH64)) {
    throw NoDevice(fmt::format("{} is for {}, and cannot run on this CPU", path.string(),
                               on_aarch64 ? "x86-64" : "AArch64"));
  }
}

std::vector<Signature::Entry> entries_of(const opsmith_tensor* const* tensors, int32_t count,
                                         const NamedSizes& dimensions) {
  std::vector<Signature::Entry> entries;
  for (const opsmith_tensor* tensor : std::span(tensors, count)) {
    Shape shape(tensor->shape, tensor->shape + tensor->rank);
    for (int axis = 0; !dimensions.empty() && axis < tensor->rank; ++axis)
      shape[axis] = evaluate_size(tensor->name, tensor->extents[axis], dimensions);
    entries.push_back({tensor->name, {kAbiTypes.at(tensor->type), shape}});
    if (tensor->size > offsetof(opsmith_tensor, replaces))
      entries.back().replaces = tensor->replaces;
  }
  return entries;
}

Signature signature_of(const opsmith_info& info) {
  Signature signature{info.target, info.threads};
  NamedSizes sizes;
  const int32_t count = info.size > offsetof(opsmith_info, dimensions) ? info.dimension_count : 0;
  for (int32_t index = 0; index < count; ++index) {
    const opsmith_dimension& each = *info.dimensions[index];
    sizes[each.name] = dimension_named(each.name, each.least, each.most);
    signature.dimensions.push_back(sizes[each.name].dimensions().at(0));
  }
  signature.inputs = entries_of(info.inputs, info.input_count, sizes);
  signature.constants = entries_of(info.constants, info.constant_count, sizes);
  signature.outputs = entries_of(info.outputs, info.output_count, sizes);
  for (const opsmith_step* step : std::span(info.steps, info.step_count)) {
    const bool has_bytes = step->size > offsetof(opsmith_step, bytes);
    signature.steps.push_back({step->task, step->operations, has_bytes ? step->bytes : 0});
  }
  return signature;
}

}  // namespace

bool is_elf_file(const std::filesystem::path& path) { return file_starts_with(path, ELFMAG); }

Executable open_library(const std::filesystem::path& library) {
  check_loadable(library);
  void* opened = dlopen(std::filesystem::absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (opened == nullptr) throw InputError(dlerror());
  const std::shared_ptr<void> handle(opened, dlclose);
  const auto* table = static_cast<const opsmith_library*>(dlsym(opened, "opsmith_library_table"));
  if (table == nullptr)
    throw InputError(library.string() + " is not a library that opsmith compiled");

  const auto load = [=](const Runner& runner, const void* const* constants) {
    opsmith_context* created = nullptr;
    require(table->create(constants, &runner.options(), &created), table->error);
    const std::shared_ptr<opsmith_context> context(
        created, [handle, table](opsmith_context* owned) { table->destroy(owned); });
    const auto call = [context, table, stream = runner.stream()](
                          const void* const* inputs, void* const* outputs, double* microseconds) {
      require(microseconds == nullptr
                  ? table->run(context.get(), inputs, outputs, stream)
                  : table->profile(context.get(), inputs, outputs, stream, microseconds),
              table->error);
    };
    const auto resize = [context, table](const int64_t* const* shapes) {
      require(table->resize(context.get(), shapes, nullptr), table->error);
    };
    return Executable::Loaded{call, resize};
  };
  return {signature_of(*table->info()), load};
}

}  // namespace opsmith
