opsmith_library(execute opsmith_plan opsmith_reference opsmith_llvm)
# These two touch every element of every trial.
set_source_files_properties(expectation.cc inputs.cc PROPERTIES COMPILE_OPTIONS -O2)
if(EXISTS ${PROJECT_SOURCE_DIR}/compiler/emulator/CMakeLists.txt)
  target_link_libraries(opsmith_execute PUBLIC opsmith_emulator)
else()
  target_link_options(opsmith_execute INTERFACE -Wl,--warn-unresolved-symbols)
endif()
