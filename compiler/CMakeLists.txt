opsmith_subdirectories()
