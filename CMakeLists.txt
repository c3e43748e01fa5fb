cmake_minimum_required(VERSION 3.22)
project(opkiln VERSION 0.1.0 LANGUAGES C CXX)

option(OPKILN_TESTS "Build the tests and benchmarks" OFF)
option(OPKILN_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
set(OPKILN_SANITIZE "" CACHE STRING "Sanitizers for the daemon, the command and the tests")

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
# g++ 12 warns wrongly about std::string's operator+ (its bug 105651).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
add_link_options(-Wl,--gc-sections -Wl,--as-needed)
add_compile_definitions(OPKILN_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR})
if(OPKILN_SANITIZE)
  add_compile_options(-fsanitize=${OPKILN_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${OPKILN_SANITIZE})
endif()

# Laid out as pip installs it: the command in bin/, and all else in the package.
set(OPKILN_BIN ${PROJECT_BINARY_DIR}/stage/bin)
set(OPKILN_PACKAGE ${PROJECT_BINARY_DIR}/stage/opkiln)

include(cmake/Dependencies.cmake)
add_subdirectory(proto)
add_subdirectory(client)
add_subdirectory(daemon)
if(OPKILN_TESTS OR OPKILN_FUZZ)
  add_subdirectory(tests)
endif()
