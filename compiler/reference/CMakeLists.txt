opsmith_library(reference opsmith_ir)
# Unlike the rest of opsmith, it spends its time in its own loops.
target_compile_options(opsmith_reference PRIVATE -O2)
