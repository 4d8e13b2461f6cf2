opsmith_library(execute opsmith_plan opsmith_reference opsmith_emulator opsmith_llvm)
# These two touch every element of every trial.
set_source_files_properties(expectation.cc inputs.cc PROPERTIES COMPILE_OPTIONS -O2)
