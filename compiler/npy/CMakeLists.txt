opsmith_library(npy opsmith_base)
