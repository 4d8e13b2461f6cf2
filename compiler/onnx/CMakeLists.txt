find_package(Protobuf REQUIRED)
# Only ONNX's protobuf classes: its checker and shape inference stop at an old opset.
find_library(ONNX_PROTO_LIBRARY onnx_proto REQUIRED)
add_library(onnx_classes INTERFACE)
target_compile_definitions(onnx_classes INTERFACE ONNX_NAMESPACE=onnx ONNX_ML=1)
target_link_libraries(onnx_classes INTERFACE ${ONNX_PROTO_LIBRARY} protobuf::libprotobuf)

opsmith_library(onnx opsmith_graph opsmith_reference onnx_classes)
