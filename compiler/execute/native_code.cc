#include "compiler/execute/native_code.h"

#include <dlfcn.h>
#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Support/Memory.h>

#include <stdexcept>

namespace opsmith {
namespace {

using llvm::sys::Memory;

// All sections share one mapping, which keeps them within reach of 32-bit offsets. Generated code
// has no variables, so none of it stays writable.
class Mapping : public llvm::RuntimeDyld::MemoryManager {
 public:
  bool needsToReserveAllocationSpace() override { return true; }

  void reserveAllocationSpace(uintptr_t code, llvm::Align code_alignment, uintptr_t constants,
                              llvm::Align constant_alignment, uintptr_t data,
                              llvm::Align data_alignment) override {
    const size_t padding =
        code_alignment.value() + constant_alignment.value() + data_alignment.value();
    std::error_code error;
    block_ = llvm::sys::OwningMemoryBlock(Memory::allocateMappedMemory(
        code + constants + data + padding, nullptr, Memory::MF_READ | Memory::MF_WRITE, error));
  }

  uint8_t* allocateCodeSection(uintptr_t bytes, unsigned alignment, unsigned,
                               llvm::StringRef) override {
    const size_t start = llvm::alignTo(used_, std::max(alignment, 1U));
    if (start + bytes > block_.allocatedSize()) return nullptr;
    used_ = start + bytes;
    return static_cast<uint8_t*>(block_.base()) + start;
  }

  uint8_t* allocateDataSection(uintptr_t bytes, unsigned alignment, unsigned id,
                               llvm::StringRef name, bool) override {
    return allocateCodeSection(bytes, alignment, id, name);
  }

  void registerEHFrames(uint8_t*, uint64_t, size_t) override {}
  void deregisterEHFrames() override {}

  // True means failure.
  bool finalizeMemory(std::string*) override {
    return static_cast<bool>(
        Memory::protectMappedMemory(block_.getMemoryBlock(), Memory::MF_READ | Memory::MF_EXEC));
  }

 private:
  llvm::sys::OwningMemoryBlock block_;
  size_t used_ = 0;
};

class ProcessSymbols : public llvm::LegacyJITSymbolResolver {
  llvm::JITSymbol findSymbolInLogicalDylib(const std::string&) override { return nullptr; }
  llvm::JITSymbol findSymbol(const std::string& name) override {
    return {reinterpret_cast<uintptr_t>(dlsym(RTLD_DEFAULT, name.c_str())),
            llvm::JITSymbolFlags::Exported};
  }
};

[[noreturn]] void fail(const std::string& reason) {
  throw std::runtime_error("cannot load generated code: " + reason);
}

}  // namespace

std::shared_ptr<void> map_function(std::string_view object, const std::string& symbol) {
  auto file = llvm::object::ObjectFile::createObjectFile({object, "kernels"});
  if (!file) fail(llvm::toString(file.takeError()));
  auto mapping = std::make_shared<Mapping>();
  ProcessSymbols symbols;
  llvm::RuntimeDyld linker(*mapping, symbols);
  linker.loadObject(**file);
  if (!linker.hasError()) linker.resolveRelocations();
  if (linker.hasError()) fail(linker.getErrorString().str());
  if (mapping->finalizeMemory(nullptr)) fail("memory cannot be made executable");
  void* function = linker.getSymbolLocalAddress(symbol);
  if (function == nullptr) fail("it lacks " + symbol);
  return {mapping, function};
}

}  // namespace opsmith
