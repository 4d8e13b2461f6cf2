// NVPTX: the kernel's entry, and the Calls of cuda_calls.h as intrinsics.

#include <fmt/format.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include <map>
#include <stdexcept>

#include "compiler/codegen/cuda_calls.h"
#include "compiler/codegen/cuda_matrix.h"
#include "compiler/codegen/cuda_tensor_map.h"
#include "compiler/codegen/dialect.h"

namespace opsmith {
namespace {

namespace intrinsic = llvm::Intrinsic;
using Builder = llvm::IRBuilderBase;
using Values = std::vector<llvm::Value*>;

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

llvm::Value* call(Builder& builder, intrinsic::ID id, const Values& arguments = {},
                  llvm::ArrayRef<llvm::Type*> overloads = {}) {
  return builder.CreateIntrinsic(id, overloads, arguments);
}

llvm::Value* inline_ptx(Builder& builder, const std::string& text, const Values& arguments = {},
                        const std::string& constraints = "", llvm::Type* result = nullptr) {
  std::vector<llvm::Type*> types;
  for (llvm::Value* argument : arguments) types.push_back(argument->getType());
  auto* type = llvm::FunctionType::get(result ? result : builder.getVoidTy(), types, false);
  llvm::CallInst* made = builder.CreateCall(
      llvm::InlineAsm::get(type, text, constraints + "~{memory}", true), arguments);
  made->setConvergent();
  return made;
}

Values load_registers(Builder& builder, llvm::Type* type, llvm::Value* first, unsigned count) {
  Values values;
  for (unsigned i = 0; i < count; ++i) {
    llvm::Value* pointer = builder.CreateConstGEP1_32(type, first, i);
    values.push_back(builder.CreateAlignedLoad(type, pointer, llvm::Align(4)));
  }
  return values;
}

void store_registers(Builder& builder, const Values& values, llvm::Value* first) {
  for (unsigned i = 0; i < values.size(); ++i) {
    llvm::Value* pointer = builder.CreateConstGEP1_32(values[i]->getType(), first, i);
    builder.CreateAlignedStore(values[i], pointer, llvm::Align(4));
  }
}

Values members_of(Builder& builder, llvm::Value* aggregate) {
  Values members;
  for (unsigned i = 0; i < aggregate->getType()->getStructNumElements(); ++i) {
    members.push_back(builder.CreateExtractValue(aggregate, i));
  }
  return members;
}

llvm::Metadata* number(llvm::LLVMContext& context, uint64_t value) {
  return llvm::ConstantAsMetadata::get(
      llvm::ConstantInt::get(llvm::Type::getInt32Ty(context), value));
}

void annotate(llvm::Function* function, const char* property, llvm::Metadata* value) {
  llvm::LLVMContext& context = function->getContext();
  function->getParent()
      ->getOrInsertNamedMetadata("nvvm.annotations")
      ->addOperand(llvm::MDNode::get(context, {llvm::ValueAsMetadata::get(function),
                                               llvm::MDString::get(context, property), value}));
}

llvm::GlobalVariable* dynamic_shared_memory(llvm::Module& module) {
  constexpr const char* kName = "shared_memory";
  if (llvm::GlobalVariable* existing = module.getNamedGlobal(kName)) return existing;
  auto* type = llvm::ArrayType::get(llvm::Type::getInt8Ty(module.getContext()), 0);
  auto* memory =
      new llvm::GlobalVariable(module, type, false, llvm::GlobalValue::ExternalLinkage, nullptr,
                               kName, nullptr, llvm::GlobalValue::NotThreadLocal, kSharedSpace);
  memory->setAlignment(llvm::Align(1024));
  return memory;
}

// Waits for the kernel before this one, and lets the next one start and wait likewise.
void await_inputs(Builder& builder) {
  inline_ptx(builder, "griddepcontrol.wait;");
  inline_ptx(builder, "griddepcontrol.launch_dependents;");
}

void copy_async(Builder& builder, const CallSite& site) {
  const int64_t bytes = site.call.immediates[0];
  const bool cached = site.call.immediates[1] != 0;
  // Only whole 16-byte copies can bypass L1.
  const intrinsic::ID id = bytes == 4   ? intrinsic::nvvm_cp_async_ca_shared_global_4_s
                           : bytes == 8 ? intrinsic::nvvm_cp_async_ca_shared_global_8_s
                           : cached     ? intrinsic::nvvm_cp_async_ca_shared_global_16_s
                                        : intrinsic::nvvm_cp_async_cg_shared_global_16_s;
  llvm::Value* read =
      builder.CreateSelect(site.condition, builder.getInt32(bytes), builder.getInt32(0));
  call(builder, id, {site.pointers[0], site.pointers[1], read});
}

void shuffle_xor(Builder& builder, const CallSite& site) {
  const bool real = is_float(site.types[1]);
  llvm::Type* type = real ? builder.getFloatTy() : builder.getInt32Ty();
  llvm::Value* taken =
      call(builder, real ? intrinsic::nvvm_shfl_sync_bfly_f32 : intrinsic::nvvm_shfl_sync_bfly_i32,
           {builder.getInt32(~0u), load_registers(builder, type, site.pointers[1], 1)[0],
            builder.getInt32(site.call.immediates[0]), builder.getInt32(31)});
  store_registers(builder, {taken}, site.pointers[0]);
}

void load_matrices(Builder& builder, const CallSite& site) {
  const bool four = site.call.immediates[0] == 4;
  const intrinsic::ID plain = four ? intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_b16
                                   : intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x2_b16;
  const intrinsic::ID transposed = four ? intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_trans_b16
                                        : intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x2_trans_b16;
  llvm::Value* matrices = call(builder, site.call.immediates[1] != 0 ? transposed : plain,
                               {site.pointers[1]}, {site.pointers[1]->getType()});
  store_registers(builder, members_of(builder, matrices), site.pointers[0]);
}

// The words of a fragment that a piece holds, as the intrinsic takes them.
Values load_fragment(Builder& builder, DType type, llvm::Value* first,
                     const std::vector<int>& elements) {
  const int per_word = 4 / byte_size(type);
  const Values all =
      load_registers(builder, builder.getInt32Ty(), first, elements.back() / per_word + 1);
  Values words;
  for (size_t i = 0; i < elements.size(); i += per_word) {
    llvm::Value* word = all[elements[i] / per_word];
    if (type == DType::f16) {
      word = builder.CreateBitCast(word, llvm::FixedVectorType::get(builder.getHalfTy(), 2));
    } else if (type == DType::f32) {
      // Tensor cores truncate, which would bias every sum.
      word = call(builder, intrinsic::nvvm_f2tf32_rna,
                  {builder.CreateBitCast(word, builder.getFloatTy())});
    }
    words.push_back(word);
  }
  return words;
}

void multiply_matrices(Builder& builder, const CallSite& site, const Target& target) {
  const auto a = static_cast<DType>(site.call.immediates[0]);
  const auto b = static_cast<DType>(site.call.immediates[1]);
  const Instruction& instruction = *instruction_for(target, Instruction::Scope::warp, a, b);
  const intrinsic::ID id = llvm::Function::lookupIntrinsicID(spelling_of(instruction, a, b));
  const std::vector<MatrixPiece> pieces = pieces_of(instruction);
  std::vector<Values> factors;
  for (const MatrixPiece& piece : pieces) {
    factors.push_back(load_fragment(builder, a, site.pointers[1], piece.left));
    std::ranges::copy(load_fragment(builder, b, site.pointers[2], piece.right),
                      std::back_inserter(factors.back()));
  }
  Values sums = load_registers(builder, is_float(a) ? builder.getFloatTy() : builder.getInt32Ty(),
                               site.pointers[0], instruction.sums.size());
  for (size_t at = 0; at < pieces.size(); ++at) {
    for (int element : pieces[at].sums) factors[at].push_back(sums[element]);
    const Values added = members_of(builder, call(builder, id, factors[at]));
    for (size_t i = 0; i < added.size(); ++i) sums[pieces[at].sums[i]] = added[i];
  }
  store_registers(builder, sums, site.pointers[0]);
}

// Where a matrix is in shared memory: its start, the distances between its panels and between its
// groups of eight 128-byte rows, all in 16-byte units, and the kind of swizzle.
llvm::Value* matrix_descriptor(Builder& builder, llvm::Value* start, uint64_t panel_bytes) {
  const uint64_t layout =
      std::max<uint64_t>(panel_bytes / 16, 1) << 16 | uint64_t{1024 / 16} << 32 | uint64_t{1} << 62;
  llvm::Value* address = builder.CreatePtrToInt(start, builder.getInt32Ty());
  llvm::Value* units = builder.CreateLShr(builder.CreateAnd(address, 0x3ffff), 4);
  return builder.CreateOr(builder.CreateZExt(units, builder.getInt64Ty()), layout);
}

void multiply_in_groups(Builder& builder, const CallSite& site, const Target& target) {
  const std::vector<int64_t>& immediates = site.call.immediates;
  const auto a = static_cast<DType>(immediates[0]);
  const auto b = static_cast<DType>(immediates[1]);
  const Instruction& instruction = *instruction_for(target, Instruction::Scope::group, a, b);
  const unsigned count = immediates[2] / instruction.columns * instruction.sums.size();
  const bool from_registers = site.call.name == cuda_call::kMultiplyFromRegisters;
  llvm::Value* right = matrix_descriptor(builder, site.pointers[2], immediates[4]);
  llvm::Value* right_transposed = builder.getInt32(immediates[4] != 0);
  Values arguments;
  if (from_registers) {
    arguments = load_registers(builder, builder.getInt32Ty(), site.pointers[1], 4);
    arguments.insert(arguments.end(), {right, right_transposed});
  } else {
    arguments = {matrix_descriptor(builder, site.pointers[1], immediates[3]), right,
                 builder.getInt32(immediates[3] != 0), right_transposed};
  }
  std::vector<std::string> names;
  for (size_t at = 0; at < arguments.size(); ++at) names.push_back(fmt::format("${}", count + at));
  llvm::Type* type = is_float(a) ? builder.getFloatTy() : builder.getInt32Ty();
  std::string outputs;
  std::string inputs = from_registers ? "r,r,r,r,l,n," : "l,l,n,n,";
  std::vector<std::string> sums;
  for (llvm::Value* sum : load_registers(builder, type, site.pointers[0], count)) {
    arguments.push_back(sum);
    outputs += is_float(a) ? "=f," : "=r,";
    inputs += fmt::format("{},", sums.size());
    sums.push_back(fmt::format("${}", sums.size()));
  }
  // Only floats have signs to choose, and only 16-bit ones can be transposed.
  const std::string factors =
      from_registers
          ? fmt::format("{{{}}}, {}, 1, 1, 1, {}", fmt::join(std::span(names).first(4), ", "),
                        names[4], names[5])
          : fmt::format("{}, {}, 1{}{}", names[0], names[1], is_float(a) ? ", 1, 1" : "",
                        byte_size(a) == 2 ? fmt::format(", {}, {}", names[2], names[3]) : "");
  const std::string text =
      fmt::format("{} {{{}}}, {};", spelling_of(instruction, a, b, immediates[2]),
                  fmt::join(sums, ", "), factors);
  llvm::Type* result =
      llvm::StructType::get(builder.getContext(), std::vector<llvm::Type*>(count, type));
  store_registers(
      builder, members_of(builder, inline_ptx(builder, text, arguments, outputs + inputs, result)),
      site.pointers[0]);
}

void pin_registers(Builder& builder, const CallSite& site) {
  const bool real = site.types[0] == DType::f32;
  llvm::Type* type = real ? builder.getFloatTy() : builder.getInt32Ty();
  const Values held = load_registers(builder, type, site.pointers[0], site.call.immediates[0]);
  std::string outputs;
  std::string inputs;
  for (size_t at = 0; at < held.size(); ++at) {
    outputs += real ? "=f," : "=r,";
    inputs += fmt::format("{},", at);
  }
  llvm::Type* result =
      llvm::StructType::get(builder.getContext(), std::vector<llvm::Type*>(held.size(), type));
  store_registers(builder,
                  members_of(builder, inline_ptx(builder, "", held, outputs + inputs, result)),
                  site.pointers[0]);
}

void await_phase(Builder& builder, const CallSite& site) {
  llvm::Value* parity = builder.CreateZExt(builder.CreateNot(site.condition), builder.getInt32Ty());
  llvm::Function* function = builder.GetInsertBlock()->getParent();
  auto* attempt = llvm::BasicBlock::Create(builder.getContext(), "", function);
  auto* after = llvm::BasicBlock::Create(builder.getContext(), "", function);
  builder.CreateBr(attempt);
  builder.SetInsertPoint(attempt);
  builder.CreateCondBr(inline_ptx(builder, "mbarrier.try_wait.parity.shared::cta.b64 $0, [$1], $2;",
                                  {site.pointers[0], parity}, "=b,l,r,", builder.getInt1Ty()),
                       after, attempt);
  builder.SetInsertPoint(after);
}

void copy_box(Builder& builder, const CallSite& site, const TensorMap& map, llvm::Value* encoded) {
  const Values corner = load_registers(builder, builder.getInt32Ty(), site.pointers[3], 2);
  llvm::Value* matrix = builder.CreateExactUDiv(
      builder.CreatePtrDiff(builder.getInt8Ty(), site.pointers[1], site.bases[1]),
      builder.getInt64(map.strides[1]));
  inline_ptx(builder,
             "cp.async.bulk.tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::bytes "
             "[$0], [$1, {$2, $3, $4}], [$5];",
             {site.pointers[0], encoded, corner[0], corner[1],
              builder.CreateTrunc(matrix, builder.getInt32Ty()), site.pointers[2]},
             "l,l,r,r,r,l,");
}

// The Calls that are one instruction, whose operands are the addresses and then the immediates.
const std::map<std::string, const char*> kPlainCalls = {
    {cuda_call::kPublishTiles, "fence.proxy.async.shared::cta;"},
    {cuda_call::kBeginProducts, "wgmma.fence.sync.aligned;"},
    {cuda_call::kCommitProducts, "wgmma.commit_group.sync.aligned;"},
    {cuda_call::kWaitProducts, "wgmma.wait_group.sync.aligned $0;"},
    {cuda_call::kGiveRegisters, "setmaxnreg.dec.sync.aligned.u32 $0;"},
    {cuda_call::kTakeRegisters, "setmaxnreg.inc.sync.aligned.u32 $0;"},
    {cuda_call::kStartPhases, "mbarrier.init.shared::cta.b64 [$0], $1;"},
    {cuda_call::kArrive, "mbarrier.arrive.shared::cta.b64 _, [$0];"},
    {cuda_call::kArriveAfterCopies, "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];"},
    {cuda_call::kArriveExpecting, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;"},
};

void plain_call(Builder& builder, const CallSite& site) {
  const auto text = kPlainCalls.find(site.call.name);
  if (text == kPlainCalls.end()) throw std::logic_error("CUDA has no operation " + site.call.name);
  Values arguments = site.pointers;
  for (const int64_t value : site.call.immediates) arguments.push_back(builder.getInt32(value));
  std::string constraints;
  for (llvm::Value* argument : arguments)
    constraints += argument->getType()->isPointerTy() ? "l," : "n,";
  inline_ptx(builder, text->second, arguments, constraints);
}

// The arguments from `first` on are tensor maps, which the copy engine reads where they are.
void declare_tensor_maps(llvm::Function* function, unsigned first) {
  llvm::LLVMContext& context = function->getContext();
  std::vector<llvm::Metadata*> positions;
  for (unsigned at = first; at < function->arg_size(); ++at) {
    llvm::Type* bytes = llvm::ArrayType::get(llvm::Type::getInt8Ty(context), TensorMap::kBytes);
    function->addParamAttr(at, llvm::Attribute::getWithByValType(context, bytes));
    function->addParamAttr(at, llvm::Attribute::getWithAlignment(context, llvm::Align(64)));
    positions.push_back(number(context, at + 1));
  }
  if (!positions.empty())
    annotate(function, "grid_constant", llvm::MDNode::get(context, positions));
}

class CudaDialect : public Dialect {
 public:
  explicit CudaDialect(Target target) : target_(std::move(target)) {}

  Entry open(llvm::Module& module, Builder& builder, const std::string& symbol,
             const Routine& routine, const std::vector<Buffer>& buffers) override {
    buffers_ = &buffers;
    maps_ = tensor_maps_of(routine, buffers).value();
    llvm::Type* pointer = builder.getPtrTy(kGlobalSpace);
    // A dimension's value has a pointer's form.
    const size_t all = routine.parameters.size() + routine.dimensions.size();
    const size_t pointers = std::min<size_t>(all, cuda_call::kMostParameters);
    std::vector<llvm::Type*> types(pointers, pointer);
    types.resize(pointers + maps_.size(), builder.getPtrTy());
    llvm::Function* function =
        llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), types, false),
                               llvm::Function::ExternalLinkage, symbol, module);
    function->setConvergent();
    annotate(function, "kernel", number(module.getContext(), 1));
    annotate(function, "maxntidx", number(module.getContext(), routine.block_threads));
    // Lets ptxas use every register that one block can have before it spills.
    annotate(function, "minctasm", number(module.getContext(), 1));
    declare_tensor_maps(function, pointers);
    builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "entry", function));
    Entry entry{.local = dynamic_shared_memory(module),
                .item = call(builder, intrinsic::nvvm_read_ptx_sreg_ctaid_x),
                .thread = call(builder, intrinsic::nvvm_read_ptx_sreg_tid_x)};
    for (size_t at = 0; at < pointers; ++at) entry.parameters.push_back(function->getArg(at));
    const size_t tabled = all - pointers;
    if (tabled > 0 && target_.compute_capability >= 90) await_inputs(builder);
    for (size_t index = 0; index < tabled; ++index) {
      entry.parameters.push_back(builder.CreateLoad(
          pointer, builder.CreateConstGEP1_64(pointer, function->getArg(0), index)));
    }
    return entry;
  }

  void emit(Builder& builder, const CallSite& site) override {
    const std::string& name = site.call.name;
    if (name == cuda_call::kBarrier && !site.call.immediates.empty()) {
      inline_ptx(builder, "bar.sync 1, $0;", {builder.getInt32(site.call.immediates[0])}, "n,");
    } else if (name == cuda_call::kBarrier) {
      call(builder, intrinsic::nvvm_barrier0);
    } else if (name == cuda_call::kAwaitInputs) {
      if (target_.compute_capability >= 90) await_inputs(builder);
    } else if (name == cuda_call::kStoreAddress) {
      builder.CreateStore(site.pointers[1], site.pointers[0]);
    } else if (name == cuda_call::kCopyAsync) {
      copy_async(builder, site);
    } else if (name == cuda_call::kCommitCopies) {
      call(builder, intrinsic::nvvm_cp_async_commit_group);
    } else if (name == cuda_call::kWaitCopies) {
      call(builder, intrinsic::nvvm_cp_async_wait_group,
           {builder.getInt32(site.call.immediates[0])});
    } else if (name == cuda_call::kShuffleXor) {
      shuffle_xor(builder, site);
    } else if (name == cuda_call::kLoadMatrices) {
      load_matrices(builder, site);
    } else if (name == cuda_call::kMultiplyMatrices) {
      multiply_matrices(builder, site, target_);
    } else if (name == cuda_call::kMultiplyInGroups || name == cuda_call::kMultiplyFromRegisters) {
      multiply_in_groups(builder, site, target_);
    } else if (name == cuda_call::kPinRegisters) {
      pin_registers(builder, site);
    } else if (name == cuda_call::kRoundToTf32) {
      const Values held = load_registers(builder, builder.getFloatTy(), site.pointers[0], 1);
      llvm::Value* bits = call(builder, intrinsic::nvvm_f2tf32_rna, held);
      store_registers(builder, {builder.CreateBitCast(bits, builder.getFloatTy())},
                      site.pointers[0]);
    } else if (name == cuda_call::kAwaitPhase) {
      await_phase(builder, site);
    } else if (name == cuda_call::kCopyBox) {
      const auto map = std::ranges::find(maps_, tensor_map_of(site.call, *buffers_).value());
      copy_box(builder, site, *map,
               builder.GetInsertBlock()->getParent()->arg_end() - (maps_.end() - map));
    } else {
      plain_call(builder, site);
    }
  }

 private:
  Target target_;
  // Of the open routine.
  const std::vector<Buffer>* buffers_ = nullptr;
  std::vector<TensorMap> maps_;
};

}  // namespace

std::unique_ptr<Dialect> cuda_dialect(const Target& target) {
  return std::make_unique<CudaDialect>(target);
}

}  // namespace opsmith
