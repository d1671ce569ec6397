# Builds the one set of kernel sources for each vendor, as configure.py selects.
file(GLOB kernels CONFIGURE_DEPENDS "${ffi}/gpu/*.hip")
file(GLOB gpu_sources CONFIGURE_DEPENDS "${ffi}/gpu/*.cc")

# Sets the variable that `key` names to that array of the JSON object `settings`.
function(read_list settings key)
  set(items)
  string(JSON length LENGTH "${settings}" ${key})
  foreach(index RANGE ${length})
    if(index LESS length)
      string(JSON item GET "${settings}" ${key} ${index})
      list(APPEND items "${item}")
    endif()
  endforeach()
  set(${key} "${items}" PARENT_SCOPE)
endfunction()

# `option` names the variable that holds ON, OFF or AUTO. Only ON makes a failure fatal.
function(add_gpu_backend vendor option requested_architectures requested_compiler)
  string(TOUPPER "${${option}}" mode)
  if(NOT mode STREQUAL "AUTO")
    set(mode OFF)
    if(${option})
      set(mode ON)
    endif()
  endif()
  execute_process(
    COMMAND "${Python_EXECUTABLE}" "${ffi}/gpu/arch/configure.py" ${vendor} ${mode}
            "--architectures=${requested_architectures}" "--compiler=${requested_compiler}"
    OUTPUT_VARIABLE settings COMMAND_ERROR_IS_FATAL ANY)
  string(JSON problem GET "${settings}" message)
  string(JSON compiler ERROR_VARIABLE has_no_compiler GET "${settings}" compiler)
  if(has_no_compiler AND mode STREQUAL "ON")
    message(FATAL_ERROR "${option}: ${problem}")
  elseif(problem)
    message(WARNING "${option}: ${problem}")
  endif()
  if(has_no_compiler)
    return()
  endif()
  foreach(key architectures flags libraries)
    read_list("${settings}" ${key})
  endforeach()
  string(REPLACE ";" "," architectures "${architectures}")
  message(STATUS "${option}: building for ${architectures} with ${compiler}")

  # CMake's own HIP and CUDA support needs a whole SDK, which pip does not install.
  set(objects)
  foreach(source IN LISTS kernels)
    get_filename_component(stem "${source}" NAME_WE)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/${stem}.${vendor}.o")
    add_custom_command(
      OUTPUT "${object}"
      # See ISOLATION_VARIABLES in configure.py.
      COMMAND "${CMAKE_COMMAND}" -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE
              "${compiler}" ${flags} -I "${ffi}" -MD -MF "${object}.d" -c "${source}" -o "${object}"
      DEPENDS "${source}" DEPFILE "${object}.d" VERBATIM)
    list(APPEND objects "${object}")
  endforeach()
  add_backend(_${vendor} ${gpu_sources} ${objects})
  target_compile_definitions(_${vendor} PRIVATE JSR_MODULE=_${vendor} JSR_ARCHS="${architectures}")
  target_link_libraries(_${vendor} PRIVATE ${libraries})
endfunction()

add_gpu_backend(rocm JSR_ROCM "${JSR_AMD_ARCHS}" "${JSR_HIP_COMPILER}")
add_gpu_backend(cuda JSR_CUDA "${JSR_CUDA_ARCHS}" "${JSR_NVCC}")
