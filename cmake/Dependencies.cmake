# deploy/install-deps installs these.

find_package(Threads REQUIRED)
find_package(Boost 1.81 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(Protobuf REQUIRED)
find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(ZLIB REQUIRED)

find_package(PkgConfig REQUIRED)
pkg_check_modules(grpcpp REQUIRED IMPORTED_TARGET grpc++)
pkg_check_modules(libelf REQUIRED IMPORTED_TARGET libelf)
pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2)
pkg_check_modules(rocksdb REQUIRED IMPORTED_TARGET rocksdb)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)

find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
find_library(GRPC_REFLECTION_LIBRARY grpc++_reflection REQUIRED)
find_library(SQLITECPP_LIBRARY SQLiteCpp REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

# The short-lived programs start sooner with it linked in, and take no other
# copy from a job's LD_LIBRARY_PATH.
find_library(PROTOBUF_ARCHIVE NAMES libprotobuf.a protobuf REQUIRED)
add_library(opkiln_self_contained INTERFACE)
if(OPKILN_SANITIZE)
  target_link_libraries(opkiln_self_contained INTERFACE protobuf::libprotobuf)
else()
  target_link_libraries(opkiln_self_contained INTERFACE ${PROTOBUF_ARCHIVE} ZLIB::ZLIB)
  target_link_options(opkiln_self_contained INTERFACE -static-libstdc++ -static-libgcc)
endif()
