add_layer(client/rpc USES common/config)
target_include_directories(client_rpc SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(client_rpc PRIVATE $<BUILD_INTERFACE:opkiln_proto_headers> PkgConfig::nghttp2)
set_target_properties(client_rpc PROPERTIES EXPORT_NAME client OUTPUT_NAME opkiln_client)

add_layer(client/cli USES client/rpc EXCLUDE main.cc)
target_link_libraries(client_cli PUBLIC opkiln_proto opkiln_self_contained CLI11::CLI11 fmt::fmt-header-only
                                        Threads::Threads)
set_target_properties(client_cli PROPERTIES UNITY_BUILD ON)
add_executable(opkiln cli/main.cc)
target_link_libraries(opkiln PRIVATE client_cli opkiln_quick_start)
add_executable(opkiln-cc programs/cc_main.cc)
target_link_libraries(opkiln-cc PRIVATE client_rpc opkiln_own_runtime opkiln_quick_start)
set_target_properties(opkiln opkiln-cc PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${OPKILN_PACKAGE}/libexec)
install(TARGETS opkiln opkiln-cc DESTINATION ${OPKILN_INSTALL_PACKAGE}/libexec)
add_preloaded_library(opkiln-intercept programs/intercept.cc common_base)

foreach(name opkiln opkilnd)
  add_executable(${name}_front programs/front_main.cc)
  target_compile_definitions(${name}_front PRIVATE OPKILN_FRONT_OF_DAEMON=$<STREQUAL:${name},opkilnd>)
  target_link_libraries(${name}_front PRIVATE common_config opkiln_own_runtime opkiln_quick_start)
  set_target_properties(${name}_front PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${OPKILN_BIN})
  install(TARGETS ${name}_front DESTINATION ${OPKILN_INSTALL_BIN})
endforeach()

# It carries its own libstdc++, since a job may have loaded an older one. libgcc
# stays shared: Python ends a daemon thread at exit by unwinding through this code.
Python_add_library(opkiln_native MODULE python/entry_calls.cc python/interpreter.cc python/native.cc)
target_compile_definitions(opkiln_native PRIVATE Py_LIMITED_API=0x03090000)
target_link_libraries(opkiln_native PRIVATE client_rpc)
target_link_options(opkiln_native PRIVATE -static-libstdc++
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/python/exports.map)
set_target_properties(opkiln_native PROPERTIES OUTPUT_NAME _native SUFFIX .abi3.so
                                               LIBRARY_OUTPUT_DIRECTORY ${OPKILN_PACKAGE})
install(TARGETS opkiln_native DESTINATION ${OPKILN_INSTALL_PACKAGE})

# Puts the files that match the patterns under `from` into the package, under `to`.
function(add_to_package from to)
  list(TRANSFORM ARGN PREPEND ${from}/)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${from} ${ARGN})
  foreach(file IN LISTS files)
    add_custom_command(
      OUTPUT ${OPKILN_PACKAGE}/${to}${file}
      COMMAND ${CMAKE_COMMAND} -E copy ${from}/${file} ${OPKILN_PACKAGE}/${to}${file}
      DEPENDS ${from}/${file})
    cmake_path(APPEND OPKILN_INSTALL_PACKAGE ${to}${file} OUTPUT_VARIABLE installed)
    cmake_path(GET installed PARENT_PATH folder)
    install(FILES ${from}/${file} DESTINATION ${folder})
    list(APPEND package_files ${OPKILN_PACKAGE}/${to}${file})
  endforeach()
  set(package_files ${package_files} PARENT_SCOPE)
endfunction()
add_to_package(${CMAKE_CURRENT_SOURCE_DIR}/python/opkiln "" *.py *.pyi py.typed)
add_to_package(${PROJECT_SOURCE_DIR}/kernels kernels/ *.toml *.cc *.cu *.h)
# As pip does at install time.
add_custom_target(opkiln_python ALL Python::Interpreter -m compileall -q ${OPKILN_PACKAGE}
                  DEPENDS ${package_files})
