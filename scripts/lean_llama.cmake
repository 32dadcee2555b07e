# llama.cpp's "common" library takes most of the build's time, and the binding never loads it.
# A plain set() wins over the cache entry that llama-cpp-python forces.
set(LLAMA_BUILD_COMMON OFF)
