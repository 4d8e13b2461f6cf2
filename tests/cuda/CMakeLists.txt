opsmith_test(cuda opsmith_test_support opsmith_driver)
find_program(PTXAS ptxas HINTS /usr/local/cuda/bin ENV CUDA_HOME PATH_SUFFIXES bin)
target_compile_definitions(cuda_test PRIVATE
  PTXAS="$<$<BOOL:${PTXAS}>:${PTXAS}>" SUITE="${PROJECT_SOURCE_DIR}/bench/suite.txt")
