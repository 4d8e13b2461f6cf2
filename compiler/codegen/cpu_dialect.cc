#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <stdexcept>

#include "compiler/codegen/dialect.h"

namespace opsmith {
namespace {

// Calls:
//   prefetch(address)   starts to fetch a line into the second-level cache; any address will do
class CpuDialect : public Dialect {
 public:
  explicit CpuDialect(const Target& target) : target_(target) {}

  Entry open(llvm::Module& module, llvm::IRBuilderBase& builder, const std::string& symbol,
             const Routine& routine, const std::vector<Buffer>& /*buffers*/) override {
    llvm::Type* pointer = builder.getPtrTy();
    llvm::Type* count = builder.getInt64Ty();
    auto* function = llvm::Function::Create(
        llvm::FunctionType::get(builder.getVoidTy(), {pointer, count, count, pointer}, false),
        llvm::Function::ExternalLinkage, symbol, module);
    function->addFnAttr(llvm::Attribute::NoUnwind);
    // Without these, LLVM splits 512-bit vectors in two on most CPUs that have them.
    const std::string bits = std::to_string(8 * target_.vector_bytes);
    function->addFnAttr("min-legal-vector-width", bits);
    function->addFnAttr("prefer-vector-width", bits);
    builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", function));
    Entry entry{
        .local = function->getArg(3), .item = function->getArg(1), .end_item = function->getArg(2)};
    for (size_t i = 0; i < routine.parameters.size() + routine.dimensions.size(); ++i) {
      entry.parameters.push_back(
          builder.CreateLoad(pointer, builder.CreateConstGEP1_64(pointer, function->getArg(0), i)));
    }
    return entry;
  }

  void emit(llvm::IRBuilderBase& builder, const CallSite& site) override {
    if (site.call.name != "prefetch")
      throw std::logic_error("no CPU operation is called " + site.call.name);
    // The arguments mean: for reading, into the second level, as data.
    builder.CreateIntrinsic(
        llvm::Intrinsic::prefetch, {builder.getPtrTy()},
        {site.pointers[0], builder.getInt32(0), builder.getInt32(2), builder.getInt32(1)});
  }

 private:
  Target target_;
};

}  // namespace

std::unique_ptr<Dialect> cpu_dialect(const Target& target) {
  return std::make_unique<CpuDialect>(target);
}

}  // namespace opsmith
