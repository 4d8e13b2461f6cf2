pkg_check_modules(xgboost REQUIRED IMPORTED_TARGET GLOBAL xgboost)
opsmith_library(tuner opsmith_schedules opsmith_plan PkgConfig::xgboost Threads::Threads)
