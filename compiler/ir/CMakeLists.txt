opsmith_library(ir opsmith_base)
