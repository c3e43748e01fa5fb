# The layers, from the bottom up. docs/architecture.md says what each is for.
add_layer(daemon/base USES common/config)
target_include_directories(daemon_base SYSTEM PUBLIC ${absl_INCLUDE_DIRS} PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(daemon_base PUBLIC opkiln_proto Threads::Threads PRIVATE OpenSSL::Crypto Boost::headers)

# From here on each layer is compiled as one file, since most of a source's time goes into headers.
# The layers below stay in pieces, so that the small programs link only those that they use.
set(CMAKE_UNITY_BUILD ON)

add_layer(daemon/action USES daemon/base)
target_link_libraries(daemon_action PUBLIC protobuf::libprotobuf fmt::fmt spdlog::spdlog)

add_layer(daemon/store USES daemon/action)
target_link_libraries(daemon_store PRIVATE PkgConfig::rocksdb)

add_layer(daemon/inputs USES daemon/store)
target_link_libraries(daemon_inputs PUBLIC PkgConfig::libelf)

# opkiln-runner starts for each command, so it links no more than it needs.
add_layer(daemon/tracer USES daemon/base EXCLUDE main.cc preload.cc self_logging.cc)
target_link_libraries(daemon_tracer PUBLIC PkgConfig::seccomp)

add_layer(daemon/runner USES daemon/store daemon/tracer)

add_layer(daemon/remote USES daemon/inputs)
target_link_libraries(daemon_remote PRIVATE Boost::url OpenSSL::SSL PkgConfig::hiredis PkgConfig::zstd)

add_layer(daemon/exec USES daemon/remote daemon/runner)
add_layer(daemon/toolchain USES daemon/exec)

add_layer(daemon/gpus USES daemon/base EXCLUDE main.cc)
target_link_libraries(daemon_gpus PRIVATE ${CMAKE_DL_LIBS})

add_layer(daemon/probe USES daemon/toolchain)
target_link_libraries(daemon_probe PRIVATE opkiln_toml)

add_layer(daemon/paths USES daemon/probe)

add_layer(daemon/pch USES daemon/paths)

add_layer(daemon/history USES daemon/store)
target_link_libraries(daemon_history PRIVATE ${SQLITECPP_LIBRARY} SQLite3::SQLite3)

add_layer(daemon/entries USES daemon/remote daemon/history)

add_layer(daemon/frontend USES daemon/paths)
add_layer(daemon/engine USES daemon/entries daemon/frontend daemon/pch)

# g++ 16 wrongly takes a std::expected's value for uninitialized after TRY has checked it.
target_compile_options(daemon_engine PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

add_layer(daemon/server USES daemon/engine EXCLUDE main.cc)
target_link_libraries(daemon_server PUBLIC opkiln_grpc ${GRPC_REFLECTION_LIBRARY} Boost::headers PRIVATE PkgConfig::absl)

add_executable(opkilnd server/main.cc)
# Debian's libstdc++ is older than GCC 16's, so the daemon links it statically. The wheel carries a shared copy instead.
target_link_libraries(opkilnd PRIVATE daemon_server $<$<NOT:$<BOOL:${OPKILN_BUNDLED_RUNTIME}>>:opkiln_own_runtime>)
add_executable(opkiln-runner tracer/main.cc)
target_link_libraries(opkiln-runner PRIVATE daemon_tracer opkiln_self_contained opkiln_quick_start)
add_executable(opkiln-gpus gpus/main.cc)
target_link_libraries(opkiln-gpus PRIVATE daemon_gpus opkiln_self_contained)

add_preloaded_library(opkiln-preload tracer/preload.cc daemon_tracer)
add_preloaded_library(opkiln-logging tracer/self_logging.cc daemon_tracer)

set(programs opkilnd opkiln-runner opkiln-gpus)
set_target_properties(${programs} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${OPKILN_PACKAGE}/libexec)
install(TARGETS ${programs} DESTINATION ${OPKILN_INSTALL_PACKAGE}/libexec)
