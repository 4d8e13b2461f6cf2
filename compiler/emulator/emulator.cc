#include "compiler/emulator/emulator.h"

#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>

#include <list>
#include <mutex>
#include <stdexcept>

#include "compiler/base/arithmetic.h"
#include "compiler/codegen/codegen.h"
#include "compiler/codegen/dialect.h"
#include "compiler/emulator/phases.h"

namespace opsmith {
namespace {

using emulation::Grid;
using emulation::Operation;
using Builder = llvm::IRBuilder<>;

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

void perform(const Operation* operation, emulation::Slots slots) {
  Grid::current().perform(*operation, slots);
}

void check_access(const void* address, uint64_t size, uint64_t alignment, uint64_t space) {
  Grid::current().check_access(address, size, alignment, space == kSharedSpace);
}

void note_store(const std::byte* place) { Grid::current().note_store(place); }

template <typename Value>
Value unwrap(llvm::Expected<Value> result) {
  if (!result) throw std::runtime_error("cannot emulate: " + llvm::toString(result.takeError()));
  return std::move(*result);
}

template <typename Pointer>
llvm::Constant* address_of(llvm::LLVMContext& context, Pointer pointer, unsigned space = 0) {
  return llvm::ConstantExpr::getIntToPtr(
      llvm::ConstantInt::get(llvm::Type::getInt64Ty(context), reinterpret_cast<uintptr_t>(pointer)),
      llvm::PointerType::get(context, space));
}

template <typename Function>
void call_host(Builder& builder, Function* function, llvm::ArrayRef<llvm::Value*> arguments) {
  std::vector<llvm::Type*> types;
  for (llvm::Value* argument : arguments) types.push_back(argument->getType());
  builder.CreateCall(llvm::FunctionType::get(builder.getVoidTy(), types, false),
                     address_of(builder.getContext(), function), arguments);
}

// The intrinsic or the PTX instruction that `call` names, if only a GPU has it.
std::optional<std::string> gpu_operation(const llvm::CallInst& call) {
  if (const auto* ptx = llvm::dyn_cast<llvm::InlineAsm>(call.getCalledOperand())) {
    const std::string& text = ptx->getAsmString();
    std::string name = text.substr(0, text.find_first_of(" ;"));
    if (text.find("}, {") != std::string::npos) name += emulation::kFromRegisters;
    return name;
  }
  if (!call.getCalledFunction()->getName().starts_with("llvm.nvvm.")) return std::nullopt;
  return llvm::Intrinsic::getBaseName(call.getIntrinsicID()).str();
}

void replace_with_model(llvm::CallInst& call, const Operation& model, llvm::AllocaInst& slots) {
  Builder builder(&call);
  const auto slot = [&](unsigned i) {
    return builder.CreateConstGEP1_32(builder.getInt64Ty(), &slots, i);
  };
  if (call.arg_size() > llvm::cast<llvm::ConstantInt>(slots.getArraySize())->getZExtValue()) {
    slots.setOperand(0, builder.getInt32(call.arg_size()));
  }
  for (unsigned i = 0; i < call.arg_size(); ++i)
    builder.CreateStore(call.getArgOperand(i), slot(i));
  call_host(builder, perform, {address_of(call.getContext(), &model), &slots});
  if (call.getType()->isStructTy()) {
    while (!call.use_empty()) {
      auto* member = llvm::cast<llvm::ExtractValueInst>(call.user_back());
      member->replaceAllUsesWith(
          builder.CreateLoad(member->getType(), slot(member->getIndices()[0])));
      member->eraseFromParent();
    }
  } else if (!call.getType()->isVoidTy()) {
    call.replaceAllUsesWith(builder.CreateLoad(call.getType(), slot(0)));
  }
  call.eraseFromParent();
}

// Checks every access to shared memory, and the vector accesses to global memory.
void check_before(llvm::Instruction& access) {
  llvm::Value* pointer = llvm::getLoadStorePointerOperand(&access);
  llvm::Type* type = llvm::getLoadStoreType(&access);
  const unsigned space = pointer->getType()->getPointerAddressSpace();
  const uint64_t size = access.getModule()->getDataLayout().getTypeStoreSize(type);
  if (space != kSharedSpace && !(space == kGlobalSpace && type->isVectorTy())) return;
  Builder builder(&access);
  call_host(
      builder, check_access,
      {pointer, builder.getInt64(size),
       builder.getInt64(llvm::getLoadStoreAlignment(&access).value()), builder.getInt64(space)});
  if (space == kSharedSpace && llvm::isa<llvm::StoreInst>(access))
    call_host(builder, note_store, {pointer});
}

void adapt_to_host(llvm::Function& kernel, std::list<Operation>& models) {
  std::vector<llvm::CallInst*> calls;
  std::vector<llvm::Instruction*> accesses;
  for (llvm::Instruction& instruction : llvm::instructions(kernel)) {
    if (auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction)) calls.push_back(call);
    if (llvm::getLoadStorePointerOperand(&instruction)) accesses.push_back(&instruction);
  }
  Builder builder(&kernel.getEntryBlock().front());
  llvm::AllocaInst* slots = builder.CreateAlloca(builder.getInt64Ty(), builder.getInt32(4));
  for (llvm::Instruction* access : accesses) check_before(*access);
  for (llvm::CallInst* call : calls) {
    if (const std::optional<std::string> name = gpu_operation(*call)) {
      replace_with_model(*call, models.emplace_back(emulation::model_of(*name)), *slots);
    }
  }
  kernel.setAttributes({});
}

std::string launcher_name(const std::string& kernel) { return kernel + "_launcher"; }

// Adds a function that takes the kernel's parameters as one array.
void add_launcher(llvm::Function& kernel) {
  Builder builder(kernel.getContext());
  llvm::Function* launcher = llvm::Function::Create(
      llvm::FunctionType::get(builder.getVoidTy(), {builder.getPtrTy()}, false),
      llvm::Function::ExternalLinkage, launcher_name(kernel.getName().str()), kernel.getParent());
  builder.SetInsertPoint(llvm::BasicBlock::Create(kernel.getContext(), "", launcher));
  std::vector<llvm::Value*> parameters;
  for (const llvm::Argument& parameter : kernel.args()) {
    parameters.push_back(builder.CreateLoad(
        parameter.getType(),
        builder.CreateConstGEP1_32(builder.getPtrTy(), launcher->getArg(0), parameter.getArgNo())));
  }
  builder.CreateCall(&kernel, parameters);
  builder.CreateRetVoid();
}

std::unique_ptr<llvm::orc::LLJIT> make_jit() {
  auto machine = unwrap(llvm::orc::JITTargetMachineBuilder::detectHost());
  // Most kernels are emulated once, so compiling is what takes the time.
  machine.setCodeGenOptLevel(llvm::CodeGenOptLevel::None);
  return unwrap(llvm::orc::LLJITBuilder().setJITTargetMachineBuilder(machine).create());
}

}  // namespace

struct Emulator::State {
  struct alignas(1024) Page {
    std::byte bytes[1024];
  };
  struct Launchable {
    void (*launcher)(void* const*);
    Size blocks;
    std::vector<Dimension> dimensions;
    int threads;
    size_t shared_bytes;
    bool in_groups;
    std::vector<int> buffers;
    std::vector<TensorMap> maps;
  };

  // The code holds the addresses of these two.
  std::vector<Page> shared;
  std::list<Operation> models;
  std::mutex shared_in_use;
  std::unique_ptr<llvm::orc::LLJIT> jit;
  std::map<std::pair<size_t, size_t>, Launchable> routines;
};

Emulator::Emulator(std::span<const Program> programs, const Target& target)
    : state_(std::make_unique<State>()) {
  auto context = std::make_unique<llvm::LLVMContext>();
  std::unique_ptr<llvm::Module> module = generate_module(*context, programs, target);
  state_->jit = make_jit();
  module->setTargetTriple(state_->jit->getTargetTriple().str());
  module->setDataLayout(state_->jit->getDataLayout());
  state_->shared.resize(ceil_div(target.shared_bytes_per_block, sizeof(State::Page)));
  for (llvm::GlobalVariable& variable : module->globals()) {
    if (variable.getAddressSpace() != kSharedSpace) continue;
    variable.replaceAllUsesWith(address_of(*context, state_->shared.data(), kSharedSpace));
  }
  for (size_t id = 0; id < programs.size(); ++id) {
    for (size_t i = 0; i < programs[id].routines.size(); ++i) {
      const Routine& routine = programs[id].routines[i];
      llvm::Function& kernel = *module->getFunction(routine_symbol(id, i));
      adapt_to_host(kernel, state_->models);
      add_launcher(kernel);
      state_->routines[{id, i}] = {nullptr,
                                   routine.items,
                                   routine.dimensions,
                                   routine.block_threads,
                                   static_cast<size_t>(routine.local_bytes),
                                   routine.exact_generation,
                                   routine.parameters,
                                   tensor_maps_of(routine, programs[id].buffers).value()};
    }
  }
  llvm::cantFail(state_->jit->addIRModule({std::move(module), std::move(context)}));
  for (auto& [place, routine] : state_->routines) {
    const std::string name = launcher_name(routine_symbol(place.first, place.second));
    routine.launcher = unwrap(state_->jit->lookup(name)).toPtr<decltype(routine.launcher)>();
  }
}

Emulator::~Emulator() = default;

void Emulator::launch(size_t program, size_t routine, std::span<void* const> parameters) const {
  const State::Launchable& kernel = state_->routines.at({program, routine});
  const std::lock_guard lock(state_->shared_in_use);
  const std::span<std::byte> shared = std::as_writable_bytes(std::span(state_->shared));
  if (kernel.shared_bytes > shared.size()) {
    throw std::runtime_error("a kernel asks for more shared memory than the target has");
  }
  Extents extents;
  for (size_t at = kernel.buffers.size(); const Dimension& dimension : kernel.dimensions)
    extents[dimension.name] = reinterpret_cast<intptr_t>(parameters[at++]);
  const int64_t blocks = kernel.blocks.at(extents);
  std::vector<void*> arguments(parameters.begin(), parameters.end());
  std::list<emulation::MappedTensor> tensors;
  for (const TensorMap& map : kernel.maps) {
    void* start =
        parameters[std::ranges::find(kernel.buffers, map.buffer) - kernel.buffers.begin()];
    tensors.push_back({map, static_cast<const std::byte*>(start)});
    arguments.push_back(&tensors.back());
  }
  Grid grid(kernel.threads, shared.first(kernel.shared_bytes), kernel.in_groups,
            [&] { kernel.launcher(arguments.data()); });
  for (int64_t block = 0; block < blocks; ++block) grid.run_block(block);
}

}  // namespace opsmith
