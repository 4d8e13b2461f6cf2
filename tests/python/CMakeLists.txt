# Debian's Python, with the libraries that scripts/test installs for it. scripts/test-torch runs
# test_torch*.py.
foreach(name client commands decoder deploy_files four_bit gpu_copies indices library manual surroundings)
  add_test(NAME python.${name}
    COMMAND /usr/bin/python3 -B -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_tests_properties(python.${name} PROPERTIES
    TIMEOUT 600 ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endforeach()

add_library(other_root MODULE other_root.c)
set_property(TEST python.surroundings APPEND PROPERTY
  ENVIRONMENT OTHER_ROOT=$<TARGET_FILE:other_root>)

if(TARGET cuda_double)
  set_property(TEST python.gpu_copies APPEND PROPERTY
    ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:cuda_double>)
else()
  set_tests_properties(python.gpu_copies PROPERTIES DISABLED ON)
endif()
