cmake_minimum_required(VERSION 3.24)
project(jax_sparse_rocm LANGUAGES CXX)

# docs/building.md describes these. An empty string leaves the choice to configure.py.
set(JSR_ROCM AUTO CACHE STRING "Build the ROCm module: ON, OFF or AUTO")
set(JSR_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF or AUTO")
set(JSR_AMD_ARCHS "" CACHE STRING "AMD architectures")
set(JSR_CUDA_ARCHS "" CACHE STRING "NVIDIA architectures, as CMake names them")
set(JSR_HIP_COMPILER "" CACHE STRING "A clang that compiles HIP")
set(JSR_NVCC "" CACHE STRING "NVIDIA's compiler")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE jaxlib_dir OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

set(ffi "${CMAKE_CURRENT_SOURCE_DIR}/ffi")
include_directories("${ffi}")
include_directories(SYSTEM "${jaxlib_dir}/include")
# Integer products wrap, as they do in JAX.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fwrapv;-Wall>")

add_library(buffers OBJECT ffi/common/buffers.cc ffi/common/handlers.cc)

function(add_backend name)
  nanobind_add_module(${name} NOMINSIZE STABLE_ABI ${ARGN})
  target_link_libraries(${name} PRIVATE buffers)
  install(TARGETS ${name} LIBRARY DESTINATION jax_sparse_rocm)
endfunction()

install(FILES jax_sparse_rocm/plugin/pytest_jax_sparse_rocm.py DESTINATION .)

include(ffi/cpu/build.cmake)
include(ffi/gpu/arch/build.cmake)
