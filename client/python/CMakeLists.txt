# Assembles the package in build/python, where PYTHONPATH can find it: links to the sources and the
# program, beside the generated files.
set(root ${PROJECT_BINARY_DIR}/python)
set(package ${root}/opsmith)
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/opsmith ${package}/bin/opsmith SYMBOLIC)
file(GLOB sources CONFIGURE_DEPENDS opsmith/*.py opsmith/py.typed)
foreach(source ${sources})
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/opsmith/_torch ${package}/_torch SYMBOLIC)
file(CONFIGURE OUTPUT ${package}/_version.py CONTENT "__version__ = \"${PROJECT_VERSION}\"\n")
file(CONFIGURE OUTPUT ${package}/v1/__init__.py CONTENT "\"\"\"The gRPC API's stubs.\"\"\"\n")

# What protoc 3.21 writes loads in every protobuf runtime from 3.20 on, whichever onnx brings.
find_program(GRPC_PYTHON_PLUGIN grpc_python_plugin REQUIRED)
foreach(name log jobs)
  list(APPEND protos ${PROJECT_SOURCE_DIR}/proto/opsmith/v1/${name}.proto)
  set(stem ${package}/v1/${name}_pb2)
  list(APPEND stubs ${stem}.py ${stem}.pyi ${stem}_grpc.py)
endforeach()
add_custom_command(OUTPUT ${stubs} DEPENDS ${protos}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto --python_out=${root} --pyi_out=${root}
    --grpc_out=${root} --plugin=protoc-gen-grpc=${GRPC_PYTHON_PLUGIN} ${protos})
add_custom_target(python ALL DEPENDS ${stubs})
add_dependencies(python opsmith)

# The wheel's contents; see pyproject.toml.
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${sources} ${package}/_version.py DESTINATION opsmith ${in_wheel})
install(DIRECTORY opsmith/_torch DESTINATION opsmith ${in_wheel} FILES_MATCHING PATTERN *.py
  PATTERN __pycache__ EXCLUDE)
install(FILES ${stubs} ${package}/v1/__init__.py DESTINATION opsmith/v1 ${in_wheel})
# Every manylinux system has a C++ runtime, and Debian's would need glibc 2.36.
install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
  [[${PROJECT_SOURCE_DIR}/scripts/relocate]] [[$<TARGET_FILE:opsmith>]]
  \"\${CMAKE_INSTALL_PREFIX}/opsmith\" stdc++ gcc_s)" ${in_wheel})
