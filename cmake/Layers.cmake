# add_layer(FOLDER [USES folder...] [EXCLUDE file...]) makes a static library of one source folder:
# daemon_store of daemon/store.
#
# The project's root is on no include path. Each layer gets a folder with a link to its own sources,
# and passes that on to those that use it. So an #include from a layer that is not among USES, or
# below one of those, does not compile. A layer can use only those that were added before it, so a
# cycle cannot be written.
function(add_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;EXCLUDE")
  cmake_path(GET folder PARENT_PATH parent)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cc)
  foreach(file IN LISTS layer_EXCLUDE)
    list(REMOVE_ITEM sources ${PROJECT_SOURCE_DIR}/${folder}/${file})
  endforeach()
  string(REPLACE / _ target ${folder})
  add_library(${target} STATIC ${sources})

  set(view ${PROJECT_BINARY_DIR}/layers/${target})
  file(MAKE_DIRECTORY ${view}/${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${view}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${view}>)

  foreach(used IN LISTS layer_USES)
    string(REPLACE / _ used_target ${used})
    if(NOT TARGET ${used_target})
      message(FATAL_ERROR "${folder} cannot use ${used}, which is not below it")
    endif()
    target_link_libraries(${target} PUBLIC ${used_target})
  endforeach()
endfunction()

# add_preloaded_library(NAME SOURCE LAYER) makes a library for LD_PRELOAD, which may include the
# layer's headers. It lives inside other programs, so it brings no C++ runtime and no sanitizer.
function(add_preloaded_library name source layer)
  add_library(${name} MODULE ${source})
  target_include_directories(${name} PRIVATE $<TARGET_PROPERTY:${layer},INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_options(${name} PRIVATE -fno-exceptions -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${OPKILN_PACKAGE}/libexec)
  install(TARGETS ${name} DESTINATION ${OPKILN_INSTALL_PACKAGE}/libexec)
endfunction()
