find_library(GRPC_REFLECTION_LIBRARY grpc++_reflection REQUIRED)
opsmith_library(server opsmith_worker opsmith_workload ${GRPC_REFLECTION_LIBRARY})
