add_executable(faulty_child faulty_child/main.cc)
target_link_libraries(faulty_child PRIVATE opsmith_worker)

opsmith_test(worker opsmith_worker)
add_dependencies(worker_test faulty_child)
target_compile_definitions(worker_test PRIVATE FAULTY_CHILD="$<TARGET_FILE:faulty_child>")
