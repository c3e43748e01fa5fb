include_directories(${PROJECT_SOURCE_DIR})

find_package(GTest REQUIRED)
find_package(benchmark REQUIRED)
pkg_check_modules(fuse REQUIRED IMPORTED_TARGET fuse3)

add_library(stand_in_nvml MODULE tools/stand_in_nvml.cc)
set_target_properties(stand_in_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY nvml CXX_VISIBILITY_PRESET default)
# Like the real library, it loads no libstdc++, which would clash with the wheel's own copy.
# Under a sanitizer it has to share the program's operator new.
if(NOT OPKILN_SANITIZE)
  target_link_options(stand_in_nvml PRIVATE -static-libstdc++ -Wl,--exclude-libs,ALL)
endif()
add_executable(slow_fs tools/slow_fs.cc)
target_link_libraries(slow_fs PRIVATE PkgConfig::fuse)
add_executable(deny_ptrace tools/deny_ptrace.cc)
target_link_libraries(deny_ptrace PRIVATE PkgConfig::seccomp)
foreach(tool stand_in_nvml slow_fs deny_ptrace)
  target_compile_options(${tool} PRIVATE -fno-sanitize=all)
  target_link_options(${tool} PRIVATE -fno-sanitize=all)
endforeach()

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cc)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE daemon_engine daemon_gpus client_rpc
                                         GTest::gmock GTest::gtest_main)
target_compile_definitions(unit_tests PRIVATE OPKILN_PACKAGE="${OPKILN_PACKAGE}"
                                              STAND_IN_NVML="$<TARGET_FILE:stand_in_nvml>")
set_target_properties(unit_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
add_dependencies(unit_tests stand_in_nvml opkiln-runner opkiln-gpus)

add_executable(rpc_bench bench/rpc_bench.cc)
target_link_libraries(rpc_bench PRIVATE client_rpc opkiln_grpc protobuf::libprotobuf benchmark::benchmark)

# Without libFuzzer these are compiled and not linked, so that they cannot rot.
add_library(fuzz_parsers OBJECT fuzz/parsers.cc)
target_link_libraries(fuzz_parsers PUBLIC daemon_engine client_rpc)
if(OPKILN_FUZZ)
  add_executable(fuzzers)
  target_link_libraries(fuzzers PRIVATE fuzz_parsers)
  target_link_options(fuzzers PRIVATE -fsanitize=fuzzer)
endif()

add_library(sanitizer_options OBJECT tools/sanitizer_options.cc)
if(OPKILN_SANITIZE)
  foreach(program opkiln opkilnd opkiln-runner opkiln-gpus unit_tests)
    target_sources(${program} PRIVATE $<TARGET_OBJECTS:sanitizer_options>)
  endforeach()
endif()

# For clang-tidy's sake. Jobs get these by their op.toml.
add_library(kernels_for_lint OBJECT EXCLUDE_FROM_ALL ../kernels/cpu_adam/adam.cc ../kernels/async_io/async_io.cc
            ../examples/scale/scale.cc)
target_compile_options(kernels_for_lint PRIVATE -fopenmp)
