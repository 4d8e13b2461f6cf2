find_package(Protobuf REQUIRED MODULE GLOBAL)
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET GLOBAL grpc++)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

set(out ${CMAKE_CURRENT_BINARY_DIR})
foreach(name log jobs work)
  set(stem opsmith/v1/${name})
  list(APPEND protos ${CMAKE_CURRENT_SOURCE_DIR}/${stem}.proto)
  list(APPEND messages ${out}/${stem}.pb.cc)
  list(APPEND stubs ${out}/${stem}.grpc.pb.cc)
  list(APPEND headers ${out}/${stem}.pb.h ${out}/${stem}.grpc.pb.h)
endforeach()
add_custom_command(OUTPUT ${messages} ${stubs} ${headers} DEPENDS ${protos}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${out} --grpc_out=${out}
    --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${protos})

add_library(opsmith_proto STATIC ${messages})
target_include_directories(opsmith_proto SYSTEM PUBLIC ${out})
target_link_libraries(opsmith_proto PUBLIC protobuf::libprotobuf)

# The stubs are thin, and slow to compile one by one or with optimisation.
add_library(opsmith_grpc STATIC ${stubs})
set_target_properties(opsmith_grpc PROPERTIES UNITY_BUILD ON)
target_compile_options(opsmith_grpc PRIVATE -O0)
target_link_libraries(opsmith_grpc PUBLIC opsmith_proto PkgConfig::grpc)
