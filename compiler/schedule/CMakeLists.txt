opsmith_library(schedule opsmith_ir nlohmann_json::nlohmann_json)
