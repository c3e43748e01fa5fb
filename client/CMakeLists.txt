file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(opkiln_support STATIC ${support_sources})

file(GLOB rpc_sources CONFIGURE_DEPENDS rpc/*.cc)
add_library(opkiln_client STATIC ${rpc_sources})
target_include_directories(opkiln_client SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(opkiln_client PUBLIC opkiln_support PRIVATE opkiln_proto_headers PkgConfig::nghttp2)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(opkiln ${cli_sources})
target_link_libraries(opkiln PRIVATE opkiln_client opkiln_proto opkiln_self_contained CLI11::CLI11
                                     fmt::fmt-header-only Threads::Threads)
set_target_properties(opkiln PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${OPKILN_BIN})

# It carries its own libstdc++, since a job may have loaded an older one. libgcc
# stays shared: Python ends a daemon thread at exit by unwinding through this code.
Python_add_library(opkiln_native MODULE python/native.cc)
target_compile_definitions(opkiln_native PRIVATE Py_LIMITED_API=0x03090000)
target_link_libraries(opkiln_native PRIVATE opkiln_client)
target_link_options(opkiln_native PRIVATE -static-libstdc++
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/python/exports.map)
set_target_properties(opkiln_native PROPERTIES OUTPUT_NAME _native SUFFIX .abi3.so
                                               LIBRARY_OUTPUT_DIRECTORY ${OPKILN_PACKAGE})

file(GLOB_RECURSE python_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/python/opkiln
     python/opkiln/*.py)
foreach(file IN LISTS python_files)
  add_custom_command(
    OUTPUT ${OPKILN_PACKAGE}/${file}
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/python/opkiln/${file} ${OPKILN_PACKAGE}/${file}
    DEPENDS python/opkiln/${file})
endforeach()
list(TRANSFORM python_files PREPEND ${OPKILN_PACKAGE}/)
# As pip does at install time.
add_custom_target(opkiln_python ALL Python::Interpreter -m compileall -q ${OPKILN_PACKAGE}
                  DEPENDS ${python_files})

if(SKBUILD)
  install(TARGETS opkiln DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(TARGETS opkiln_native DESTINATION opkiln)
endif()
