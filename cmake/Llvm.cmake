# LLVM is linked statically: a bundle with the shared library is more than twice the size.
find_package(LLVM 19.1 REQUIRED CONFIG)
llvm_map_components_to_libnames(llvm_libraries
  X86CodeGen X86AsmParser AArch64CodeGen AArch64AsmParser NVPTXCodeGen
  Passes OrcJIT IRReader Linker)
add_library(opsmith_llvm INTERFACE)
target_include_directories(opsmith_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(opsmith_llvm INTERFACE ${llvm_libraries})
