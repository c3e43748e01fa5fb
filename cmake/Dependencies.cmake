# deploy/install-deps installs these.

find_package(Threads REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS url)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(OpenSSL 3 REQUIRED)
if(OPKILN_BUNDLED_RUNTIME)
  # Only its own package knows the parts of Abseil that a newer Protobuf needs.
  find_package(Protobuf CONFIG REQUIRED)
else()
  find_package(Protobuf REQUIRED)
endif()
find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(ZLIB REQUIRED)

find_package(PkgConfig REQUIRED)
pkg_check_modules(absl REQUIRED IMPORTED_TARGET absl_synchronization)
pkg_check_modules(grpcpp REQUIRED IMPORTED_TARGET grpc++)
pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)
pkg_check_modules(libelf REQUIRED IMPORTED_TARGET libelf)
pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2)
pkg_check_modules(rocksdb REQUIRED IMPORTED_TARGET rocksdb)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
find_library(GRPC_REFLECTION_LIBRARY grpc++_reflection REQUIRED)
find_library(SQLITECPP_LIBRARY SQLiteCpp REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

# By its headers alone, since a training process reads the config files.
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)
add_library(opkiln_toml INTERFACE)
target_include_directories(opkiln_toml SYSTEM INTERFACE ${TOML_INCLUDE_DIR})

# The short-lived programs start sooner with these linked in, and take no other
# copy from a job's LD_LIBRARY_PATH.
add_library(opkiln_own_runtime INTERFACE)
if(NOT OPKILN_SANITIZE)
  target_link_options(opkiln_own_runtime INTERFACE -static-libstdc++ -static-libgcc)
endif()
add_library(opkiln_self_contained INTERFACE)
if(OPKILN_SANITIZE OR OPKILN_BUNDLED_RUNTIME)
  target_link_libraries(opkiln_self_contained INTERFACE protobuf::libprotobuf)
else()
  find_library(PROTOBUF_ARCHIVE NAMES libprotobuf.a protobuf REQUIRED)
  target_link_libraries(opkiln_self_contained INTERFACE ${PROTOBUF_ARCHIVE} ZLIB::ZLIB opkiln_own_runtime)
endif()

# A build starts some programs once for each command. At a fixed address they need no relocations,
# and touch fewer pages.
add_library(opkiln_quick_start INTERFACE)
if(NOT OPKILN_SANITIZE)
  target_link_options(opkiln_quick_start INTERFACE -no-pie)
endif()
