# Gives opkiln::client, whose headers are included as "client/rpc/client.h".
include(CMakeFindDependencyMacro)
find_dependency(PkgConfig)
pkg_check_modules(nghttp2 REQUIRED QUIET IMPORTED_TARGET libnghttp2)
include(${CMAKE_CURRENT_LIST_DIR}/opkilnTargets.cmake)
# For opkiln::Package, which is how a client finds the daemon's program.
get_filename_component(opkiln_PACKAGE_FOLDER ${CMAKE_CURRENT_LIST_DIR}/../../python3/dist-packages/opkiln ABSOLUTE)
set_property(TARGET opkiln::client APPEND PROPERTY INTERFACE_COMPILE_DEFINITIONS
                                                   OPKILN_PACKAGE_FOLDER="${opkiln_PACKAGE_FOLDER}")
