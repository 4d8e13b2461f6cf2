add_library(opsmith_replay STATIC recorded_space.cc)
target_link_libraries(opsmith_replay PUBLIC opsmith_tuner opsmith_graph opsmith_codegen)
target_compile_definitions(opsmith_replay PUBLIC RECORDED_SPACES="${CMAKE_CURRENT_SOURCE_DIR}/spaces")

add_executable(replay EXCLUDE_FROM_ALL replay.cc)
target_link_libraries(replay PRIVATE opsmith_replay)
add_executable(record_space EXCLUDE_FROM_ALL record_space.cc)
target_link_libraries(record_space PRIVATE opsmith_tuner opsmith_execute)
