# The files named *kernels.cc are compiled for each SIMD level, and the others once.
file(GLOB cpu_kernels CONFIGURE_DEPENDS "${ffi}/cpu/*kernels.cc")
file(GLOB cpu_sources CONFIGURE_DEPENDS "${ffi}/cpu/*.cc")
list(REMOVE_ITEM cpu_sources ${cpu_kernels})
add_backend(_cpu ${cpu_sources})

function(add_simd_level level)
  add_library(${level} OBJECT ${cpu_kernels})
  target_compile_definitions(${level} PRIVATE JSR_LEVEL=${level})
  # The kernels unroll and vectorise by hand. The compiler's attempts only slow their row loops.
  target_compile_options(${level} PRIVATE -O2 -fno-tree-vectorize -ffp-contract=fast -fno-strict-aliasing ${ARGN})
  # g++ 12 warns about its own AVX-512 headers.
  target_compile_options(${level} PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>")
  target_link_libraries(_cpu PRIVATE ${level})
endfunction()

add_simd_level(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  # g++ would clamp indices in vector registers, and the way there and back is slow.
  set(avx2_flags -mavx2 -mfma -mf16c $<$<CXX_COMPILER_ID:GNU>:-mno-stv>)
  add_simd_level(avx2 ${avx2_flags})
  add_simd_level(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()
