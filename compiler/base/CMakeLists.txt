opsmith_library(base fmt::fmt)
